"""Lowering: from the real graph to the integer IR, with a guarantee for each layer."""

from qexport.lower.formats import InputFormat, quantizer_format

__all__ = ["InputFormat", "quantizer_format"]
