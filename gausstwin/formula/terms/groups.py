"""`(x | g)`: effects that vary by group, with one covariance for all groups."""

from typing import Any

import numpy as np
import pandas as pd

from gausstwin.core.arrays import Indices, Mask
from gausstwin.core.formatting import format_label_column
from gausstwin.core.labels import Labels
from gausstwin.core.supports import CORRELATION
from gausstwin.default_priors import HalfStudentT, Hyperprior, SymmetricBeta
from gausstwin.formula.design import INTERCEPT, LinearDesign
from gausstwin.formula.parser import GroupCall
from gausstwin.formula.tables import Table, factorise_labels, match_labels
from gausstwin.formula.terms.base import Rows, Term, format_name

LKJ_SHAPE = 2.0  # η: the density of a correlation matrix is proportional to its determinant


class GroupTerm(Term):
    """Each group's effects are N(0, Σ). Σ has one sd per effect, and partial correlations.

    `correlation_names[i, j]`, for j < i, is that of effects i and j given those before j. They vary
    independently, and Beta priors on them amount to the LKJ prior (Lewandowski et al., 2009).
    """

    def __init__(self, call: GroupCall, table: Table, observed: Mask) -> None:
        self.factors, self.design = call.factors, LinearDesign(call.effects, table)
        effects, factor = self.design.names, ":".join(map(format_name, call.factors))
        terms = [format_name(str(term)) for term in call.effects]
        terms = terms[1:] or terms if INTERCEPT in effects else ["0", *terms]
        self.name = f"{'+'.join(terms)}{'|' if call.is_correlated else '||'}{factor}"
        indices, self._levels = zip(
            *(factorise_labels(table.evaluate_factor(code)) for code in self.factors), strict=True
        )
        index, self._groups = _index_combinations(indices)
        self.rows = Rows(index, multipliers=self.design.matrix)
        self.coords = {factor: self._build_labels()}
        if len(effects) > 1:
            self.coords[f"{factor}_effect"] = pd.Index(effects)
        suffixes = [f"_{format_name(effect)}" * (len(effects) > 1) for effect in effects]
        self.sd_names = [self.add_parameter(f"sd{suffix}", None) for suffix in suffixes]
        self.correlation_names = {
            (i, j): self.add_parameter(
                f"{'partial_' * (j > 0)}corr{(suffixes[j] + suffixes[i]) * (len(effects) > 2)}",
                None,
                CORRELATION,
            )
            for i in range(len(effects) * call.is_correlated)
            for j in range(i)
        }
        x = self.design.matrix[table.observation_rows]
        self._means = x.mean(axis=0) * (INTERCEPT in effects) * (np.array(effects) != INTERCEPT)
        self._spreads = np.sqrt(np.square(x - self._means).mean(axis=0))
        for j in np.flatnonzero(self._spreads <= 1e-12 * np.abs(self._means)):
            raise ValueError(
                f"{effects[j]} in ({self.name}) is constant on the rows that have a response; "
                "drop it"
            )

    def locate(self, table: Table) -> Rows:
        """Rows of the same new group share an index."""
        indices = []
        for code, levels in zip(self.factors, self._levels, strict=True):
            index, values = factorise_labels(table.evaluate_factor(code))
            matched = match_labels(levels, values)
            indices.append(
                np.where(matched < 0, len(levels) + np.arange(len(values)), matched)[index]
            )
        known = self._groups.shape[1]
        stacked, _ = _index_combinations(np.hstack([self._groups, indices]))
        # Renumbered in order of appearance, so that the fitted groups keep their indices.
        index = pd.factorize(stacked)[0][known:]
        return Rows(index, multipliers=self.design.build_matrix(table))

    def choose_priors(self, scale: float) -> dict[str, Hyperprior]:
        """Each effect may explain all of `scale`, so no covariate's units matter."""
        sds = scale / self._spreads
        if INTERCEPT in self.design.names:  # it is the effect at 0, which may be far from the data
            sds[0] *= np.hypot.reduce(self._means / self._spreads, initial=1)
        priors: dict[str, Hyperprior] = dict(
            zip(self.sd_names, map(HalfStudentT, sds), strict=True)
        )
        for (_, j), name in self.correlation_names.items():
            priors[name] = SymmetricBeta(CORRELATION, LKJ_SHAPE + (len(sds) - 2 - j) / 2)
        return priors

    def check_covariance(self, name: str, covariance: Any) -> None:
        """Raise unless this is the Σ of the given sds and correlations, which alone set it."""
        given = {key: parameter.given for key, parameter in self.parameters.items()}
        if all(isinstance(value, float) for value in given.values()):
            root = np.diag(sds := [given[key] for key in self.sd_names])
            for (i, j), key in self.correlation_names.items():
                root[i, [j, i]] = root[i, i] * np.array([given[key], (1 - given[key] ** 2) ** 0.5])
            if np.shape(covariance) == root.shape and np.allclose(
                (root @ root.T - covariance) / np.outer(sds, sds), 0, atol=1e-6
            ):
                return
        raise ValueError(
            f"hyperparameters has a {name} that does not follow from its {list(given)}; give "
            f"those, and omit {name}"
        )

    def _build_labels(self) -> Labels:
        columns = [levels[index] for levels, index in zip(self._levels, self._groups, strict=True)]
        if len(columns) == 1:
            return columns[0]
        labels = pd.Index([*map(":".join, zip(*map(format_label_column, columns), strict=True))])
        return labels if labels.is_unique else pd.RangeIndex(len(labels))


def _index_combinations(indices: tuple[Indices, ...] | Indices) -> tuple[Indices, Indices]:
    """Each row's index among the combinations that occur, and those, of shape (factor, group)."""
    index = indices[0]
    for other in indices[1:]:
        index = pd.factorize(index * (other.max() + 1) + other, sort=True)[0]
    groups = np.zeros((len(indices), index.max() + 1), np.intp)
    groups[:, index] = indices
    return index, groups
