"""One generated problem, judged against the oracle: by `gt.sample`, or by its closed form."""

import time
import traceback
import warnings
from dataclasses import dataclass, field

import numpy as np
import xarray as xr
from scipy import special

import gausstwin as gt
from gausstwin.checks.result import Result

from .oracle import load_truth
from .oracle.summaries import SCORES
from .problems import generate_problem
from .subjects import build_model, fit_closed_form

MAX_FEW_HYPERPARAMETERS = 3
# For a mean the unit is its sd, and for an sd the error is relative. Each pair holds the tolerances
# up to MAX_FEW_HYPERPARAMETERS and above it.
TOLERANCES = {
    "latent mean": (0.02, 0.05),
    "latent sd": (0.02, 0.05),
    "log hyperparameter mean": (0.02, 0.05),
    "log hyperparameter sd": (0.02, 0.05),
    "log evidence": (0.05, 0.1),
}
# An oracle whose estimated error is larger than these judges nothing.
MAX_ORACLE_TOLERANCE_FRACTION = 0.5
MAX_ORACLE_SCORE_ERROR = 0.025
TESTED_PROBABILITIES = (0.05, 0.5, 0.95)


@dataclass
class Outcome:
    seed: int
    family: str
    description: str
    verdict: str = "crash"  # or "pass", "fail", "inconclusive"
    reason: str = ""
    cpu_seconds: float = 0.0
    route: str = ""
    convergence_warnings: list[str] = field(default_factory=list)
    hyperparameter_count: int = 0
    errors: dict[str, float] = field(default_factory=dict)

    @property
    def is_clean(self):
        return self.verdict == "pass" and not self.convergence_warnings and self.route != "pymc"

    def __str__(self):
        reasons = [self.reason] * (self.verdict != "pass") + self.convergence_warnings
        reasons += ["It fell back to pm.sample."] * (self.route == "pymc")
        return "\n    ".join([f"{self.verdict.upper()} {self.description}", *reasons])


def format_exception(error):
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} in {frame.name}: {error}"


def format_label(name, index):
    return name if index is None else f"{name}[{index}]"


def select_values(variables, name, index):
    """The quantity that the oracle labels (name, index)."""
    values = np.asarray(variables[name.removeprefix("log ")])
    if name.startswith("log "):
        return np.log(np.maximum(values, np.finfo(float).tiny))
    return values if index is None else values[..., index]


def check_draws(draws, truth):
    """`gt.check` on every marginal's normal scores, Φ⁻¹(F(draw)), under the oracle's F.

    The sd test assumes a fourth moment, which small samples and distant modes of little mass
    deny. Scores are a clipped standard normal for any posterior, so one rule serves all.
    """
    limit = SCORES[-1]
    density = np.exp(-(limit**2) / 2) / np.sqrt(2 * np.pi)
    variance = 1 + 2 * (limit**2 - 1) * special.ndtr(-limit) - 2 * limit * density
    reference = gt.Reference(
        0.0,
        np.sqrt(variance),
        mean_error=truth.score_error,
        sd_error=truth.score_error,
        quantiles={p: special.ndtri(p) for p in TESTED_PROBABILITIES},
    )
    scores = {}
    for label, marginal in truth.marginals.items():
        values = marginal.compute_scores(select_values(draws.posterior, *label))
        scores[format_label(*label)] = ("chain", "draw"), values
        if np.mean(abs(values) == limit) > 0.5:  # constant scores would be merely inconclusive
            return Result(
                "fail", f"Most draws of {format_label(*label)} are outside its posterior."
            )
    groups = {"posterior": xr.Dataset(scores), "sample_stats": draws.sample_stats.to_dataset()}
    return gt.check(xr.DataTree.from_dict(groups), dict.fromkeys(scores, reference))


def judge_sampler(seed):
    problem = generate_problem(seed)
    truth, outcome = load_truth(problem), Outcome(seed, problem.family, problem.description)
    start = time.process_time()
    try:
        model = build_model(problem)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            draws = gt.sample(model, random_seed=seed, cores=1, quiet=True)
        outcome.cpu_seconds = time.process_time() - start
        result = check_draws(draws, truth)
    except Exception as error:
        outcome.reason = format_exception(error)
        return outcome
    outcome.verdict, outcome.reason = result.verdict, result.reason
    outcome.route = draws.posterior.attrs["route"]
    outcome.convergence_warnings = [
        str(warning.message) for warning in caught if issubclass(warning.category, RuntimeWarning)
    ]
    if outcome.route == "pymc" and result.verdict == "inconclusive":  # pm.sample only logs these
        outcome.convergence_warnings.append("The fallback did not converge.")
    if not truth.score_error <= MAX_ORACLE_SCORE_ERROR:
        outcome.verdict = "inconclusive"
        outcome.reason = f"The oracle's score error is {truth.score_error:.2g}. {result.reason}"
    return outcome


def get_tolerances(hyperparameter_count):
    has_many = hyperparameter_count > MAX_FEW_HYPERPARAMETERS
    return {name: many if has_many else few for name, (few, many) in TOLERANCES.items()}


def measure_errors(fit, truth):
    """The signed errors of each kind in `TOLERANCES`, by quantity."""
    errors = {kind: {} for kind in TOLERANCES}
    for (name, index), marginal in truth.marginals.items():
        if name == fit.name:
            kind, mean, sd = "latent", np.ravel(fit.mean)[index or 0], np.ravel(fit.sd)[index or 0]
        elif name.startswith("log "):
            posterior = fit.hyperparameter_posteriors[name.removeprefix("log ")]
            kind, mean, sd = "log hyperparameter", posterior.log_mean, posterior.log_sd
        else:  # the closed form of `gp` does not report its constant mean
            continue
        label = format_label(name, index)
        errors[f"{kind} mean"][f"mean of {label}"] = (mean - marginal.mean) / marginal.sd
        errors[f"{kind} sd"][f"sd of {label}"] = sd / marginal.sd - 1
    errors["log evidence"]["log evidence"] = fit.log_restricted_likelihood - truth.log_evidence
    return errors


def judge_closed_form(seed):
    problem = generate_problem(seed)
    truth, outcome = load_truth(problem), Outcome(seed, problem.family, problem.description)
    outcome.hyperparameter_count, start = truth.hyperparameter_count, time.process_time()
    try:
        errors = measure_errors(fit_closed_form(problem), truth)
    except Exception as error:
        outcome.reason = format_exception(error)
        return outcome
    outcome.cpu_seconds = time.process_time() - start
    tolerances = get_tolerances(truth.hyperparameter_count)
    excesses = [
        f"{quantity} {error:+.3f}"
        for kind, tolerance in tolerances.items()
        for quantity, error in errors[kind].items()
        if not abs(error) <= tolerance
    ]
    outcome.reason = "; ".join([*excesses, f"the oracle's error is {truth.error:.1g}"])
    if not truth.error <= MAX_ORACLE_TOLERANCE_FRACTION * min(tolerances.values()):
        outcome.verdict = "inconclusive"
        return outcome
    outcome.errors = {kind: np.abs(list(each.values())).max() for kind, each in errors.items()}
    outcome.verdict = "fail" if excesses else "pass"
    return outcome
