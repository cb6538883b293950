"""Numerical tolerances that several packages must agree on."""

NOISE_FREE_RTOL = 1e-10
"""How far a noise-free observation may differ from the value that other constraints imply.

It is relative to the magnitude of the terms: |a·x − b| ≤ NOISE_FREE_RTOL·(|a|·|x| + |b|), so it
does not depend on units. That admits data that were exported with 12 significant digits, or
computed in double precision with a condition number up to 10⁵, and rejects any discrepancy that
a measurement could resolve.
"""
