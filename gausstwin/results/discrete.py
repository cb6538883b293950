"""The posterior of a variable with finitely many values."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from gausstwin.core.arrays import Array, Data, Indices, Seed
from gausstwin.core.formatting import TextTable, format_count, format_label_column
from gausstwin.core.labels import OBSERVATION_DIM, Labels
from gausstwin.inputs import validation
from gausstwin.inputs.discrete import DiscreteArguments
from gausstwin.results import export, summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame
    from xarray import DataTree

    from gausstwin.results.elpd import ExactLOO


@dataclass(frozen=True, repr=False, eq=False)
class Discrete:
    """The posterior of x, which is a row number of the likelihood table, counted from 0.

    Attributes
    ----------
    probabilities : ndarray of shape (K,)
        p(x | y) for each row. `states` has the rows' labels.
    log_evidence : float
        log p(y).

    Examples
    --------
    >>> from gausstwin.analytic import discrete
    >>> coin = discrete([1, 1], prior=[0.5, 0.5], likelihood=[[0.5, 0.5], [0, 1]])
    >>> coin.probabilities.round(3), round(coin.mean, 3), round(coin.sd, 3)
    (array([0.2, 0.8]), 0.8, 0.4)
    """

    probabilities: Array
    log_evidence: float
    data: DiscreteArguments

    name = "x"
    shape = ()

    @property
    def states(self) -> Labels:
        """The label of each value of x."""
        return self.data.coords["state"]

    @property
    def hyperparameters(self) -> dict[str, Any]:
        """Empty: this model has no hyperparameters."""
        return {}

    @property
    def mean(self) -> float:
        """The mean row number. That of numeric labels is `probabilities @ states`."""
        return float(self.probabilities @ np.arange(len(self.states)))

    @property
    def sd(self) -> float:
        """The standard deviation of the row number."""
        return float(np.sqrt(self.probabilities @ (np.arange(len(self.states)) - self.mean) ** 2))

    def logpdf(self, x: Data) -> Array:
        """The log probability of each row number in `x`."""
        rows = validation.parse_finite_array("x", x).values
        possible = np.isin(rows, np.flatnonzero(self.probabilities))
        found = self.probabilities[np.where(possible, rows, 0).astype(np.intp)]
        return np.log(found, where=possible, out=np.full(rows.shape, -np.inf))[()]

    def sample(self, n: int, rng: Seed = None) -> Indices:
        """`n` independent draws of the row number."""
        n = validation.parse_integer("n", n)
        return np.random.default_rng(rng).choice(len(self.states), n, p=self.probabilities)

    def loo(self) -> ExactLOO:
        """Exact leave-one-out log probabilities of the observations, for `arviz.compare`."""
        y, prior, likelihood, _, coords = self.data
        values, inverse = np.unique(y, return_inverse=True)
        score, zeros = score_states(y, prior, likelihood)
        column = likelihood[:, values].T
        without, _ = normalise_scores(score - _compute_finite_log(column), zeros - (column == 0))
        held_out, fitted = np.sum(without * column, axis=1), column @ self.probabilities
        return export.build_elpd_data(np.log(held_out)[inverse], coords, np.log(fitted)[inverse])

    def to_frame(self) -> DataFrame:
        """A pandas table of the prior and posterior probabilities."""
        import pandas as pd

        columns = {"prior": self.data.prior, "posterior": self.probabilities}
        return pd.DataFrame(columns, index=pd.Index(self.states, name=self.name))

    def to_datatree(self, draws: int = 1000, chains: int = 4, rng: Seed = None) -> DataTree:
        """Independent draws, with the observations, as ArviZ takes them."""
        posterior = {self.name: export.draw_chains(self, draws, chains, rng)}
        groups = {"posterior": posterior, "observed_data": {"y": self.data.y}}
        return export.build_datatree(
            groups, dims={"y": [OBSERVATION_DIM]}, coords=self.data.observation_coords
        )

    def plot(self, ax: Axes | None = None, *, draws: Any = None) -> Axes:
        """Bars for the posterior, ticks for the prior, and dots for the frequencies of `draws`."""
        from gausstwin.results.plots import plot_probabilities

        return plot_probabilities(self, ax, draws)

    def _summarise(self) -> TextTable:
        shown = summary.select_shown_indices(len(self.states))
        labels = format_label_column(self.states[index] for index in shown)
        columns = zip(labels, self.data.prior[shown], self.probabilities[shown], strict=True)
        body = [[label, f"{prior:.4g}", f"{posterior:.4g}"] for label, prior, posterior in columns]
        return TextTable(
            [[self.name, "prior", "posterior"], *summary.insert_ellipsis(body, len(self.states))],
            f"Exact posterior of {self.name}, from {format_count(len(self.data.y), 'observation')}",
            [f"log evidence = {self.log_evidence:.3f}"],
        )

    def __repr__(self) -> str:
        return self._summarise().format_text()

    def _repr_html_(self) -> str:
        return self._summarise().format_html()


def _compute_finite_log(p: Array) -> Array:
    return np.log(np.where(p > 0, p, 1.0))


def score_states(y: Indices, prior: Array, likelihood: Array) -> tuple[Array, Array]:
    """The log joint without its zero factors, and their count: any factor can be taken out."""
    counts = np.bincount(y, minlength=likelihood.shape[1])
    score = _compute_finite_log(prior) + _compute_finite_log(likelihood) @ counts
    return score, (prior == 0) + (likelihood == 0) @ counts


def normalise_scores(score: Array, zeros: Array) -> tuple[Array, Array]:
    """Probabilities along the last axis, and the log of their normaliser."""
    log_joint = np.where(zeros > 0, -np.inf, score)
    maximum = log_joint.max(axis=-1, keepdims=True)
    weights = np.exp(log_joint - maximum)
    total = weights.sum(axis=-1, keepdims=True)
    return weights / total, (maximum + np.log(total))[..., 0]
