"""The Verilog back end: the adder graph as one module, combinational or pipelined."""

from qexport.verilog.project import generate

__all__ = ["generate"]
