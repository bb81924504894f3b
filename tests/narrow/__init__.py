"""Narrower floats, quantized weights and other types at the interface."""
