"""Reverse-mode automatic differentiation on a tape that needs no per-model compilation."""
