"""The real graph: what a Keras model computes, in few ops over float64, with explicit quantizers."""
