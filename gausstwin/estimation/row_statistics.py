"""The statistics from which a regression's default priors follow, merged over chunks of rows."""

from typing import NamedTuple

import numpy as np

from gausstwin import arguments, default_priors
from gausstwin.core.arrays import Array
from gausstwin.default_priors import HalfStudentT, ScalePriors
from gausstwin.estimation.regression import RegressionProblem
from gausstwin.inputs.exact_fit import compute_rounding_tolerance


class Moments(NamedTuple):
    """Each column's mean and its sum of squared deviations, over `row_count` rows."""

    row_count: int
    mean: Array
    sum_of_squares: Array

    @classmethod
    def from_rows(cls, rows: Array) -> Moments:
        """The shift by the first row makes a constant column's deviations exactly 0."""
        if not len(rows):
            return cls(0, *np.zeros((2, rows.shape[1])))
        deviations = rows - rows[0]
        deviations -= (offset := deviations.mean(axis=0))
        return cls(len(rows), rows[0] + offset, np.einsum("ij,ij->j", deviations, deviations))

    def merge(self, other: Moments) -> Moments:
        """The moments of both sets of rows, by Chan's update."""
        row_count = self.row_count + other.row_count
        difference, fraction = other.mean - self.mean, other.row_count / max(row_count, 1)
        between = self.row_count * fraction * np.square(difference)
        sum_of_squares = self.sum_of_squares + other.sum_of_squares + between
        return Moments(row_count, self.mean + fraction * difference, sum_of_squares)

    def compute_rms(self, *, centred: bool) -> Array:
        """The root mean square about the mean, or about 0."""
        sd = np.sqrt(self.sum_of_squares / max(self.row_count, 1))
        return sd if centred else np.hypot(sd, self.mean)


class RowStatistics(NamedTuple):
    """The moments of y, and of X in the rows where y is observed and where it is missing."""

    y: Moments
    observed_X: Moments
    missing_X: Moments

    @classmethod
    def from_arguments(cls, data: arguments.RegressionArguments) -> RowStatistics:
        """Summarise the rows. The columns are needed only if `prior_sd` is unspecified."""
        observed, X = data.observed, data.X if data.prior_sd is None else data.X[:, :0]
        parts = data.y[observed, None], X if observed.all() else X[observed], X[~observed]
        return cls(*map(Moments.from_rows, parts))

    def merge(self, other: RowStatistics) -> RowStatistics:
        """The statistics of both sets of rows."""
        return RowStatistics(*map(Moments.merge, self, other, strict=True))

    def compute_column_scales(self, data: arguments.RegressionArguments) -> Array | None:
        """What `default_priors.compute_column_scales` gives for the rows, if it applies."""
        if data.prior_sd is not None:
            return None
        scales = self.observed_X.compute_rms(centred=data.intercept)
        fallback = self.observed_X.merge(self.missing_X).compute_rms(centred=False)
        return np.where(scales > 0, scales, np.where(fallback > 0, fallback, 1.0))

    def choose_priors(
        self, problem: RegressionProblem, data: arguments.RegressionArguments
    ) -> ScalePriors:
        """What `default_priors.choose_regression_priors` gives for the rows."""
        priors: ScalePriors = {}
        count = self.y.row_count
        y = self.y.mean + self.y.compute_rms(centred=True) * [-1, 1]  # the same mean and sd
        if data.noise_sd is None:
            tolerance, residual = (
                compute_rounding_tolerance(y),
                problem.spectrum.remainder,
            )
            exact = residual.residual_dof > 0 and residual.sum_of_squares <= count * tolerance**2
            if data.prior_sd is None:  # which can tend to 0
                exact |= self.y.compute_rms(centred=data.intercept).item() <= tolerance
            priors["noise_sd"] = default_priors.choose_noise_prior(y, bool(exact), count)
        if data.prior_sd is None:
            centre = None if data.intercept else 0.0
            priors["prior_sd"] = HalfStudentT(default_priors.compute_data_scale(y, centre))
        return priors
