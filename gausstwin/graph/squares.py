"""Extraction of the negative squares in a quadratic log density, which are least-squares rows."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from gausstwin.core.arrays import EPS, LOG_2PI, Array
from gausstwin.graph.forms import AffineProduct, QuadraticForm, convert_to_form

PROPORTIONALITY_RTOL = 16 * EPS  # the rounding error of a few multiplications


class SquaresDecomposition(NamedTuple):
    """constant + ∑ log N(residual | 0, sd²) over `residuals` + `remainder`."""

    constant: float
    residuals: list[tuple[QuadraticForm, Array]]
    remainder: QuadraticForm


def extract_squares(form: QuadraticForm) -> SquaresDecomposition:
    """Sum a form's entries, and separate the negative squares as residuals with sds."""
    constant, residuals, blocks = float(form.offset.sum()), [], {}
    for product, block in form.blocks.items():
        weights = block.sum(axis=0)
        if not np.isfinite(weights).all():
            return SquaresDecomposition(np.nan, [], convert_to_form(0.0))
        if product and (ratio := _find_factor_ratio(product)) is not None:
            is_negative = weights * ratio < 0
            sd, residual = (-2 * (weights * ratio)[is_negative]) ** -0.5, product.left
            if not is_negative.all():
                residual = residual.gather_entries(np.flatnonzero(is_negative))
            residuals.append((residual, sd))
            constant += compute_log_normaliser(sd)
            weights = np.where(is_negative, 0, weights)
        if weights.any():
            blocks[product] = sparse.csr_array(weights[None])
    return SquaresDecomposition(constant, residuals, QuadraticForm(np.zeros(()), blocks))


def _find_factor_ratio(product: AffineProduct) -> Array | None:
    """Return the array c for which right = c·left elementwise, or None if there is none."""
    if product.left is product.right:
        return np.ones(product.left.offset.size)
    left, right = (
        sparse.hstack([form.blocks[None], form.offset.reshape(-1, 1)], format="csr")
        for form in (product.left, product.right)
    )
    squared_norms = left.multiply(left).sum(axis=1)
    ratio = left.multiply(right).sum(axis=1) / np.where(squared_norms > 0, squared_norms, 1)
    mismatches = abs(right - sparse.diags_array(ratio) @ left) > PROPORTIONALITY_RTOL * abs(right)
    return None if mismatches.nnz else np.asarray(ratio)


def compute_log_normaliser(sd: Array) -> float:
    """Return ∑ log(sd·√2π)."""
    return float(np.log(sd).sum() + sd.size * LOG_2PI / 2)
