"""Compilation, learned state and BLAS threads."""
