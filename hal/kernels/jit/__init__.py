"""Compiles Python functions to hal's calling convention, through numba and LLVM."""
