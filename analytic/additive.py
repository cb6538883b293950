"""Mixed, additive, spatial and time-series models from one formula."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from gausstwin.core.arrays import Data

if TYPE_CHECKING:
    from gausstwin.results.additive import AdditiveResult


def additive(
    formula: str,
    table: Data,
    *,
    noise_sd: Data = None,
    prior_sd: Data = None,
    weights: Data = None,
    hyperparameters: Mapping[str, Data] | None = None,
) -> AdditiveResult:
    """The posterior of f = Xβ + ∑ₖ Zₖuₖ, given y ~ N(f, σ²I) and uₖ ~ N(0, Pₖ(θ)⁻¹).

    It is Theorem 2 with the sparse design Z = [Z₁ … X] and a prior precision P that has one block
    for each term: N(m, S), with S⁻¹ = P + ZᵀZ/σ² and m = S·Zᵀy/σ². Unspecified hyperparameters θ
    and σ are integrated out, and `.plug_in` is the Gaussian at their REML estimates.

    Parameters
    ----------
    formula : str
        Such as ``"y ~ x + (x | g) + s(age)"``. Its terms are fixed effects, `offset`, group terms,
        `s`, `rw`, `ar1`, `seasonal`, `icar`, `bym2` and `gp`. A name that is no column comes from
        the caller's scope. The formula is run as code, so never take one from an untrusted source.
    table : pandas or polars DataFrame, or dict of columns
        Rows with a missing response are predicted.
    noise_sd : float, array_like or column name, optional
        σ: one positive number, or one for each row.
    prior_sd : float, array_like or dict, optional
        The prior sd of the fixed effects β, the intercept among them. By default they are flat.
    weights : array_like or column name, optional
        How many identical observations each row stands for.
    hyperparameters : dict, optional
        Values by name, such as ``{"1|g_sd": 2}``. A call takes its own as keywords too.

    Returns
    -------
    AdditiveResult
        Of `f` at the rows of the table. `fit["beta"]` and `fit[name]` are the terms. The rows cost
        O(N) once. Each value of θ then costs one sparse factorisation, which is linear in the
        groups of one factor and in the times of a series, and cubic in the inputs of a `gp`.

    Examples
    --------
    >>> from gausstwin import analytic
    >>> table = {"y": [1.0, 2, 4, 5, 8, 7], "g": ["a", "a", "b", "b", "c", "c"]}
    >>> fit = analytic.additive("y ~ 1 + (1 | g)", table).plug_in
    >>> fit["beta"].mean.round(4).tolist(), round(fit.hyperparameters["1|g_sd"] ** 2, 3)
    ([4.5], 8.75)
    """
    # Imported here, since pandas, formulaic and Numba would delay every other closed form.
    from gausstwin.additive.system import AdditiveSystem
    from gausstwin.formula.arguments import capture_namespace, parse_additive_arguments
    from gausstwin.results.additive_model import AdditiveModel

    data, _ = parse_additive_arguments(
        formula,
        table,
        capture_namespace(),
        noise_sd=noise_sd,
        prior_sd=prior_sd,
        weights=weights,
        hyperparameters=hyperparameters,
    )
    # Each term contributes its prior's rows, and the table the rows y ~ N(Zx, σ²I).
    return AdditiveModel(AdditiveSystem(data)).build_posterior()
