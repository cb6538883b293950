"""Seeded ordinary problems, an independent quadrature oracle, and the two studies built on them."""
