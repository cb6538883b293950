"""Bayes' rule on a table: an unknown with finitely many values, read through a known channel."""

from gausstwin.core.arrays import Data
from gausstwin.inputs.discrete import parse_discrete_arguments
from gausstwin.results.discrete import Discrete, normalise_scores, score_states


def discrete(y: Data, *, prior: Data, likelihood: Data) -> Discrete:
    """Infer a discrete x from observations that are independent given x.

    p(x | y) = p(x) ∏ᵢ p(yᵢ | x) / p(y)

    Parameters
    ----------
    y : one observation, or shape (N,)
        Each is a column of `likelihood`: its label, or its number where the columns have no
        labels. NaN is a missing observation.
    prior : shape (K,)
        p(x). A labelled prior is matched to the rows of `likelihood` by name.
    likelihood : shape (K, M)
        p(y | x), with one row (or dict entry) per value of x. Each row sums to 1.

    Returns
    -------
    Discrete
        Costs O(N + KM). Sums of logarithms keep long series from underflowing.

    Examples
    --------
    A test that finds 90% of the ill and alarms 5% of the well, for an illness of 1 in 100:

    >>> test = discrete(1, prior=[0.99, 0.01], likelihood=[[0.95, 0.05], [0.1, 0.9]])
    >>> test.probabilities.round(3)
    array([0.846, 0.154])
    """
    data = parse_discrete_arguments(y, prior=prior, likelihood=likelihood)
    probabilities, log_evidence = normalise_scores(
        *score_states(data.y, data.prior, data.likelihood)
    )
    probabilities.flags.writeable = False
    return Discrete(probabilities, float(log_evidence), data)
