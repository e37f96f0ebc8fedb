"""Turns an elementwise torch function into a Numba or Triton kernel. It knows no optimizer or potential."""
