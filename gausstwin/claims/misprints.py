"""Formulas as they were printed or transcribed, each a wrong version of a claim.

No counterexample is stored: each is found by the same search that users' formulas get.
"""

from dataclasses import dataclass

import numpy as np
from numpy.linalg import inv

from gausstwin.claims.check import CLAIMS, check_formula
from gausstwin.claims.claim import Formula
from gausstwin.claims.counterexamples import Counterexample
from gausstwin.claims.lectures import noisy, processes, smoothness, systems

ERRATA_NOTE = (
    "These were found in a text transcription of the lectures, without their figures, so each "
    "origin is a judgement. None is an erratum that an author has acknowledged, and later "
    "printings of the book may differ."
)

SLIDE, SLIDE_AND_BOOK = "the slide", "the slide and the book"
TRANSCRIPTION, SLIDE_OR_TRANSCRIPTION = "the transcription", "the slide or the transcription"
NOTES, OVERGENERALISATION = "loose wording in the notes", "an overgeneralised statement"


@dataclass(frozen=True)
class Misprint:
    """A wrong version of a claim.

    Attributes
    ----------
    id, claim : str
        Its own id, and that of the claim which it gets wrong.
    origin : str
        Where it most likely arose.
    printed, right : str
        What the text says, and what it should.
    formula : callable or None
        The printed version as code; None where no number changes.

    Examples
    --------
    >>> MISPRINTS["scale-by-lambda"].erratum, MISPRINTS["k00-as-k0"].erratum
    (True, False)
    """

    id: str
    claim: str
    origin: str
    printed: str
    right: str
    formula: Formula | None = None

    @property
    def lecture(self) -> str:
        """The lecture in which it occurs."""
        return CLAIMS[self.claim].lecture

    @property
    def erratum(self) -> bool:
        """Whether it is the lecture's own. The others serve only as injected errors."""
        return self.origin in (SLIDE, SLIDE_AND_BOOK)

    def counterexample(self) -> Counterexample | None:
        """Search for the simplest inputs on which the printed formula is wrong."""
        if self.formula is None:
            return None
        return check_formula(self.formula, self.claim).counterexample


_NUMERICAL_ERRORS = (
    Misprint(
        "swapped-weights", "one-reading", SLIDE,
        "μ₁ = μ₀Σ₀/(Σ₀ + R) + yR/(Σ₀ + R)", "μ₁ = μ₀R/(Σ₀ + R) + yΣ₀/(Σ₀ + R)",
        lambda prior_mean, prior_var, noise_var, y: (
            (prior_mean * prior_var + y * noise_var) / (prior_var + noise_var)
        ),
    ),
    Misprint(
        "map-wrong-order", "map-is-mean", SLIDE_AND_BOOK,
        "MAP under the prior on Lx penalises first differences",
        "it penalises second differences, by ½λ‖Lx‖²",
        lambda A, y, noise_var, precision: noisy.find_map_estimate(
            A, noisy.build_first_differences(A.shape[1]), y, noise_var, 2 * precision
        ),
    ),
    Misprint(
        "map-double-count", "tikhonov", SLIDE_AND_BOOK,
        "½λ∑[(xⱼ − xⱼ₋₁)² + (xⱼ − xⱼ₊₁)²] stands for ½λ∫f′²",
        "that sum has each gap twice, even once the step is allowed for; use ½λ∑(xⱼ₊₁ − xⱼ)²",
        lambda D, noise_var, penalty: noisy.compute_tikhonov_amplitude(D, noise_var, 2 * penalty),
    ),
    Misprint(
        "tikhonov-same-lambda", "tikhonov", SLIDE_AND_BOOK,
        "the sum and the integral share one λ", "the sum needs λ = λ_c/(2Δ²)",
        lambda D, noise_var, penalty: noisy.compute_tikhonov_amplitude(
            D, noise_var, penalty * 2 / D**2
        ),
    ),
    Misprint(
        "noise-precision-as-cov", "scalar-posterior", SLIDE_OR_TRANSCRIPTION,
        "the noise covariance is λ_y·I", "it is I/λ_y",
        lambda prior_mean, prior_precision, noise_precision, y: systems.compute_scalar_posterior(
            prior_mean, prior_precision, 1 / noise_precision, y
        ),
    ),
    Misprint(
        "marginal-sd-as-var", "bivariate-marginal", SLIDE_OR_TRANSCRIPTION,
        "x₁ ~ N(μ₁, σ₁)", "x₁ ~ N(μ₁, σ₁²)",
        lambda mean1, sd1: (mean1, sd1),
    ),
    Misprint(
        "scale-by-lambda", "absorb-lambda", SLIDE,
        "L is scaled by λ", "L is scaled by √λ",
        lambda L1, L2, x2, precision: smoothness.compute_interpolation_posterior(
            precision * L1, precision * L2, x2, precision=1
        ),
    ),
    Misprint(
        "lambda-dropped", "noisy-posterior", SLIDE,
        "the prior precision is LᵀL", "it is λLᵀL, unless λ was absorbed into L",
        lambda A, L, y, noise_var, precision: noisy.compute_noisy_posterior(A, L, y, noise_var, 1),
    ),
    Misprint(
        "theorem-2-sigma-y", "linear-gaussian-posterior", SLIDE,
        "the posterior uses Σ_y, which reads as the covariance of y",
        "it uses the noise covariance R, which the book calls Σ_y",
        lambda A, b, y, prior_mean, prior_cov, noise_cov: systems.compute_linear_posterior(
            A, b, y, prior_mean, prior_cov, noise_cov + A @ prior_cov @ A.T
        ),
    ),
    Misprint(
        "posterior-reversed", "linear-gaussian-posterior", SLIDE,
        "the posterior is p(y|x)", "it is p(x|y)",
        lambda A, b, y, prior_mean, prior_cov, noise_cov: (A @ y + b, noise_cov),
    ),
    Misprint(
        "indexed-unknown", "scalar-posterior", SLIDE,
        "yᵢ = xᵢ + εᵢ", "yᵢ = x + εᵢ: all observations are of one latent variable",
        lambda prior_mean, prior_precision, noise_precision, y: {
            "mean": (prior_precision * prior_mean + noise_precision * y)
            / (prior_precision + noise_precision)
        },
    ),
    Misprint(
        "stacked-noise-diag", "vector-stacking", SLIDE,
        "the stacked noise has covariance diag(R)", "it has I_N ⊗ R",
        lambda prior_mean, prior_cov, noise_cov, y: systems.solve_stacked_system(
            prior_mean, prior_cov, np.diag(noise_cov.diagonal()), y
        )[0],
    ),
    Misprint(
        "two-sd-as-95", "pointwise-band", SLIDE_AND_BOOK,
        "± 2 sd is a 95% interval", "that is rounded: 95% is ± 1.959964 sd",
        lambda: 0.95,
    ),
    Misprint(
        "tau-as-sigma-ridge", "ridge-is-map", TRANSCRIPTION,
        "β ~ N(0, σ²I), with penalty σ²/σ²", "β ~ N(0, τ²I), with penalty σ²/τ²",
        lambda X, Y, noise_var, prior_var: processes.minimise_ridge_objective(
            X, Y, noise_var, noise_var
        )[0],
    ),
    Misprint(
        "tau-as-sigma-flat", "flat-prior-limit", TRANSCRIPTION,
        "the prior is flat when σ² = ∞", "it is flat when τ² = ∞",
        lambda X, Y: processes.compute_regression_posterior(X, Y, 1e16, 1e16)[0],
    ),
    Misprint(
        "tau-as-sigma-gp", "gp-predictive", TRANSCRIPTION,
        "σ² multiplies the kernel", "τ² does",
        lambda K, k0, k00, y, noise_var, prior_var: processes.compute_gp_predictive(
            K, k0, k00, y, noise_var, noise_var
        ),
    ),
    Misprint(
        "k00-as-k0", "gp-predictive", TRANSCRIPTION,
        "the new point's own variance is k₀", "it is k₀₀",
        lambda K, k0, k00, y, noise_var, prior_var: processes.compute_gp_predictive(
            K, k0, k0.item(), y, noise_var, prior_var
        ),
    ),
    Misprint(
        "transpose-as-inverse", "population-regression", TRANSCRIPTION,
        "β = A⁻¹", "β = Aᵀ",
        lambda cov_xx, cov_xy: inv(cov_xy.T @ inv(cov_xx)),
    ),
    Misprint(
        "arrow-as-bar", "population-moments", TRANSCRIPTION,
        "the norm and the inner product are of the means x̄ and ȳ", "they are of the data vectors",
        lambda X, Y: (np.outer(X.mean(0), X.mean(0)) / len(X), X.mean(0) * Y.mean() / len(X)),
    ),
    Misprint(
        "min-for-argmin", "ridge-is-map", NOTES,
        "the two ridge objectives have the same minimum",
        "they have the same minimiser, and one minimum is σ² times the other",
        lambda X, Y, noise_var, prior_var: {
            "minimum": processes.minimise_ridge_objective(X, Y, noise_var, prior_var)[1] / noise_var
        },
    ),
)  # fmt: skip

_MISSING_CONDITIONS = (
    Misprint(
        "singular-covariance", "prior-improper", SLIDE_AND_BOOK,
        "the prior has covariance (λLᵀL)⁻¹, as if LᵀL had full rank",
        "there is no inverse and no evidence p(y); use both theorems in their precision forms",
        lambda D: D,
    ),
    Misprint(
        "two-readings-not-enough", "noisy-proper", OVERGENERALISATION,
        "any two observations make the posterior proper",
        "two distinct nodes do; a general A may not",
        lambda A: len(A) >= 2,
    ),
    Misprint(
        "variance-not-distance", "variance-away-from-data", SLIDE_AND_BOOK,
        "the further a node is from the data, the greater its variance",
        "a node just past the data can have more variance than one deep in a gap, and noise can "
        "reverse the order",
        lambda observed: {
            "distance_of_widest": max(
                np.abs(np.flatnonzero(observed) - node).min() for node in range(len(observed))
            )
        },
    ),
    Misprint(
        "never-overfits", "posterior-resists-overfit", NOTES,
        "the posterior does not overfit", "under far too wide a prior it does, like least squares",
        lambda X, noise_var, prior_var: False,
    ),
)  # fmt: skip

_SHAPES_AND_SYMBOLS = (
    Misprint(
        "missing-l-matrix", "neighbour-average", TRANSCRIPTION,
        "L is not shown, which invites rows (−1, 2, −1)", "its rows are (−½, 1, −½)",
        lambda x: -np.diff(x, 2),
    ),
    Misprint(
        "ones-row", "scalar-posterior", SLIDE_AND_BOOK,
        "A is a 1 × N row of ones", "it is an N × 1 column",
        lambda prior_mean, prior_precision, noise_precision, y: systems.compute_linear_posterior(
            np.ones((1, len(y))), 0 * y, y, np.array([prior_mean]),
            np.eye(1) / prior_precision, np.eye(len(y)) / noise_precision,
        )[0],
    ),
    Misprint(
        "stacked-length", "vector-stacking", SLIDE,
        "the stacked observations have length N", "they have length ND",
        lambda y: {"length": len(y)},
    ),
    Misprint(
        "hidden-count", "two-points-proper", SLIDE,
        "N − D values are hidden", "D − N are",
        lambda D, N: {"hidden": N - D},
    ),
    Misprint(
        "rank-minus-lost", "prior-improper", TRANSCRIPTION,
        "the rank is “D 2”", "it is D − 2",
    ),
    Misprint(
        "x-for-x2", "exact-posterior", SLIDE_OR_TRANSCRIPTION,
        "the mean is −(L₁ᵀL₁)⁻¹L₁ᵀL₂x", "it ends in x₂, the observed values",
        lambda L1, L2, x2: smoothness.compute_interpolation_posterior(
            L1, L2, np.r_[np.zeros(L1.shape[1]), x2], precision=1
        )[0],
    ),
    Misprint(
        "no-noise-free", "exact-posterior", SLIDE,
        "the data are “no noise-free”", "they are noise-free",
    ),
    Misprint(
        "stray-symbols-f", "first-difference-map", SLIDE,
        "a sum over i of terms in j; εᵢ; p(𝒟|θ)", "a sum over j; εⱼ; p(𝒟|x)",
    ),
    Misprint(
        "stray-symbols-l11", "unexplained-variance", TRANSCRIPTION,
        "“sm²”; N(θ, ·); B; “merge rule”", "sin²θ; N(0, ·); β; “meta rule”",
    ),
)  # fmt: skip

MISPRINTS = {
    misprint.id: misprint
    for misprint in _NUMERICAL_ERRORS + _MISSING_CONDITIONS + _SHAPES_AND_SYMBOLS
}
