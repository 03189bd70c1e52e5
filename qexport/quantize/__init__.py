"""Post-training quantization, and building part of a model."""

from qexport.quantize.bits import read_layer_bits
from qexport.quantize.cut import final_probability, part
from qexport.quantize.preparation import Prepared, prepare

__all__ = ["Prepared", "final_probability", "part", "prepare", "read_layer_bits"]
