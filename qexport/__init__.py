"""Compile quantized Keras models to bit-exact C, HLS and Verilog."""
