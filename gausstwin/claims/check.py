"""`check_formula`: a formula from any book, against a claim of the lectures."""

from dataclasses import dataclass
from difflib import get_close_matches

import numpy as np

from gausstwin.checks.result import Result
from gausstwin.claims.claim import Claim, Formula
from gausstwin.claims.counterexamples import (
    RELATIVE_TOLERANCE,
    Counterexample,
    CounterexampleSearch,
)
from gausstwin.claims.lectures import (
    correlation,
    joint,
    noisy,
    probability,
    processes,
    smoothness,
    systems,
)
from gausstwin.core.arrays import Seed
from gausstwin.inputs import validation

CLAIMS: dict[str, Claim] = {
    claim.id: claim
    for module in (probability, joint, correlation, smoothness, systems, noisy, processes)
    for claim in module.registry.claims
}


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class FormulaResult(Result):
    """The verdict on a formula.

    Attributes
    ----------
    counterexample : Counterexample or None
        After a failure, the simplest inputs found on which the formula is wrong.
    """

    counterexample: Counterexample | None = None


def check_formula(
    function: Formula, claim: str | Claim, *, tolerance: float = RELATIVE_TOLERANCE, rng: Seed = 0
) -> FormulaResult:
    """Check a formula against an independent computation, on random instances of a claim.

    The instances have unequal variances, non-zero means and non-square matrices, so they expose
    errors that a symmetric example masks. It takes a fraction of a second.

    Parameters
    ----------
    function : callable
        Takes any of the claim's inputs by name, or all of them in order under its own names.
        Returns the first output, a tuple of outputs in order, or a dict by name.
        `print(gausstwin.claims.CLAIMS[claim])` shows the inputs and outputs.
    claim : str
        The claim's id, such as "one-reading".
    tolerance : float
        The error allowed, as a fraction of the largest entry of each output.
    rng : int or Generator
        The seed of the instances.

    Returns
    -------
    FormulaResult
        With `.verdict` "pass" or "fail", and a `.counterexample` in round numbers.

    Examples
    --------
    >>> def swapped(prior_mean, prior_var, noise_var, y):
    ...     return (prior_mean * prior_var + y * noise_var) / (prior_var + noise_var)
    >>> check_formula(swapped, "one-reading").verdict
    'fail'
    """
    claim = _get_claim(claim)
    search = CounterexampleSearch(
        function, claim, validation.parse_probability("tolerance", tolerance)
    )
    counterexample = search.find_counterexample(np.random.default_rng(rng))
    notes = [f"Checked against: {claim.against}"]
    if search.positional_names:
        notes.append(f"The arguments were taken in the order {', '.join(claim.inputs)}.")
    if counterexample is not None:
        table = (
            ("", "counterexample"),
            *zip(("inputs", "actual", "expected"), counterexample.rows(), strict=True),
        )
        reason = f"The formula contradicts {claim.id}."
        notes.insert(0, f"The claim: {claim.statement}")
        return FormulaResult("fail", reason, table, tuple(notes), counterexample=counterexample)
    instance_text = (
        f"{search.instance_count} instances" if search.instance_count > 1 else "its one instance"
    )
    output_text = ", ".join(search.compared_outputs)
    reason = f"The formula agrees with {claim.id} in {output_text}, on {instance_text}."
    return FormulaResult("pass", reason, notes=tuple(notes))


def _get_claim(claim: str | Claim) -> Claim:
    if isinstance(claim, Claim):
        return claim
    if isinstance(claim, str) and claim in CLAIMS:
        return CLAIMS[claim]
    suggestions = " or ".join(map(repr, get_close_matches(str(claim), CLAIMS)))
    hint = f"did you mean {suggestions}? " if suggestions else ""
    raise ValueError(
        f"claim is {claim!r}, which is not a claim id; {hint}see gausstwin.claims.CLAIMS"
    )
