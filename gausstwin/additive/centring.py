"""Coordinates for a group covariance whose covariates are far from 0, as years are.

The intercept and the slopes then have a correlation near ±1, and their sds lie on a narrow, curved
ridge. The covariance of the effects at the covariates' means has neither.
"""

import numpy as np

from gausstwin.additive.components.groups import GroupComponent
from gausstwin.core.arrays import Array
from gausstwin.formula.design import INTERCEPT

MAX_UNCENTRED_DISTANCE = 3.0  # of a covariate's mean from 0, in its sds


class CovarianceCentring:
    """The map from the centred covariance's unconstrained parameters to the term's own."""

    def __init__(
        self, component: GroupComponent, names: list[str], means: Array, factor: float
    ) -> None:
        self.component, self.means, self.log_factor = component, means, np.log(factor)
        term = component.term
        self.sds = [names.index(name) for name in term.sd_names]
        self.correlations = [names.index(name) for name in term.correlation_names.values()]
        self.rows, self.columns = np.transpose([*term.correlation_names])

    @classmethod
    def choose(
        cls, component: GroupComponent, names: list[str], x: Array
    ) -> CovarianceCentring | None:
        """For the covariates `x`, if they need it and `names` has all the term's parameters."""
        term = component.term
        is_free = term.correlation_names and set(term.parameters) <= set(names)
        if not is_free or term.design.names[0] != INTERCEPT:
            return None
        means = x[:, 1:].mean(axis=0)
        distance = np.hypot.reduce(means / x[:, 1:].std(axis=0), initial=1)
        return cls(component, names, means, distance) if distance > MAX_UNCENTRED_DISTANCE else None

    def apply(self, centred: Array) -> tuple[Array, Array]:
        """All the unconstrained values (..., d), and the log Jacobian of the map.

        The intercept's sd is first divided by the factor that its default prior allows for.
        """
        term, centred = self.component.term, centred.copy()
        centred[..., self.sds[0]] -= self.log_factor
        parameters = [*np.exp(centred.T[self.sds]), *np.tanh(centred.T[self.correlations] / 2)]
        names = [*term.sd_names, *term.correlation_names.values()]
        root = self.component.build_root(dict(zip(names, parameters, strict=True)))
        root[..., 0, :] -= np.vecmat(self.means, root[..., 1:, :])
        lower = np.linalg.qr(root.mT, mode="r").mT
        lower *= np.sign(lower.diagonal(axis1=-2, axis2=-1))[..., None, :]
        remainders = np.sqrt(np.square(lower[..., ::-1]).cumsum(axis=-1))[..., ::-1]
        ratios = lower[..., self.rows, self.columns] / remainders[..., self.rows, self.columns + 1]
        values = centred.copy()
        values[..., self.sds] = np.log(remainders[..., 0])
        values[..., self.correlations] = 2 * np.arcsinh(ratios)
        # The shear keeps volume among covariance matrices.
        return values, self._compute_log_volume(centred) - self._compute_log_volume(values)

    def _compute_log_volume(self, values: Array) -> Array:
        """log |∂Σ / ∂values|, but for a constant."""
        width, logits = len(self.sds), values[..., self.correlations]
        log_complements = logits - 2 * np.logaddexp(0, logits)  # of log(1 − r²)
        log_sds = (width + 1) * values[..., self.sds].sum(axis=-1)
        return np.asarray(log_sds + log_complements @ ((width - self.columns) / 2))
