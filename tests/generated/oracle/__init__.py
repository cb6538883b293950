"""Brute-force posteriors of the generated problems. Nothing here imports gausstwin or PyMC.

Every posterior is integrated twice, on independently randomised nodes. The two results' difference
is the error estimate, and both are refined until it is negligible.
"""

import getpass
import hashlib
import json
import os
import pickle
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .importance import integrate_by_importance
from .integrands import INTEGRAND_BUILDERS
from .lattice import integrate_on_lattice
from .summaries import SCORES, Marginal, summarise_quadrature

MAX_LATTICE_DIMENSION = 3
LEVEL_COUNT = 3
# A tenth of the closed forms' tolerance on a lattice, and a quarter of it under sampling.
LATTICE_TOLERANCE, SAMPLING_TOLERANCE = 0.002, 0.0125


class Truth(NamedTuple):
    log_evidence: float  # the log restricted likelihood under a flat prior
    marginals: dict[tuple[str, int | None], Marginal]
    hyperparameter_count: int
    error: float  # the largest of any mean (in sds), any sd (relative) and the log evidence
    score_error: float  # the largest mean absolute error of any marginal's normal scores


def combine_estimates(integrand, quadratures):
    first, second = (summarise_quadrature(integrand, quadrature) for quadrature in quadratures)
    log_evidences = [quadrature.log_evidence for quadrature in quadratures]
    sampling_error = np.hypot(*(quadrature.sampling_error for quadrature in quadratures)) / 2
    errors, score_errors, marginals = (
        [sampling_error, np.ptp(log_evidences) / 2],
        [sampling_error],
        {},
    )
    for label, one in first.items():
        other = second[label]
        marginals[label] = Marginal(*((a + b) / 2 for a, b in zip(one, other, strict=True)))
        errors += [abs(one.mean - other.mean) / (2 * one.sd), abs(one.sd - other.sd) / (2 * one.sd)]
        differences = abs(one.compute_scores(other.quantiles) - SCORES)
        score_errors.append(np.average(differences, weights=np.exp(-(SCORES**2) / 2)) / 2)
    summary = float(np.mean(log_evidences)), marginals, len(integrand.priors)
    return Truth(*summary, float(np.max(errors)), float(np.max(score_errors)))


def integrate_posterior(integrand):
    on_lattice = len(integrand.priors) <= MAX_LATTICE_DIMENSION and not integrand.period
    integrate = integrate_on_lattice if on_lattice else integrate_by_importance
    rng = np.random.default_rng(0)
    with np.errstate(all="ignore"):
        for level in range(LEVEL_COUNT):
            truth = combine_estimates(
                integrand, [integrate(integrand, level, rng) for _ in range(2)]
            )
            if truth.error <= (LATTICE_TOLERANCE if on_lattice else SAMPLING_TOLERANCE):
                break
    return truth


def compute_truth(problem):
    return integrate_posterior(INTEGRAND_BUILDERS[problem.model_name](**problem.arguments))


def load_truth(problem):
    """`compute_truth`, cached in the temporary directory by seed, data and the oracle's source."""
    sources = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
    digest = hashlib.sha256(b"".join(sources) + pickle.dumps(problem.arguments)).hexdigest()
    directory = Path(tempfile.gettempdir()) / f"gausstwin-oracle-{getpass.getuser()}"
    path = directory / f"{problem.seed}-{digest[:16]}.json"
    if not path.exists():
        truth = compute_truth(problem)
        directory.mkdir(exist_ok=True)
        fields = truth._replace(marginals=list(truth.marginals.items()))
        partial = path.with_suffix(f".{os.getpid()}")
        partial.write_text(json.dumps(fields, default=np.ndarray.tolist))
        partial.replace(path)
    truth = Truth(*json.loads(path.read_text()))
    marginals = {
        tuple(label): Marginal(mean, sd, np.array(quantiles))
        for label, (mean, sd, quantiles) in truth.marginals
    }
    return truth._replace(marginals=marginals)
