"""Translates scalar Python code, such as the Numba kernels and the scripts, into an ONNX graph."""
