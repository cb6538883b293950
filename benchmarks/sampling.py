"""`gt.sample` beside `pm.sample`: the minimum bulk ESS per second of the whole call."""

import logging
import os
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.metadata import version
from multiprocessing import get_context
from statistics import geometric_mean
from tempfile import TemporaryDirectory
from typing import NamedTuple
from unittest.mock import patch

import arviz as az
import numpy as np
import pymc as pm
from threadpoolctl import threadpool_limits

import gausstwin as gt
from benchmarks import sampling_models as models
from benchmarks.sampling_models import CENTRED, LIBRARY, NON_CENTRED
from benchmarks.timing import format_duration, format_table, measure_minimum_times

CHAINS, DRAWS, TUNE = 4, 1000, 400
BOTH = CENTRED, NON_CENTRED  # the parametrisations of a hierarchical model
DIAGONAL = ("diag",)  # where low-rank adaptation takes minutes, for no more effective draws


class Job(NamedTuple):
    name: str
    build: object
    target_ratio: float | None
    parametrisation: str  # for gt.sample
    peer_parametrisations: tuple  # for pm.sample; empty if it is too slow to run
    adaptations: tuple = ("diag", "low_rank")


JOBS = [
    Job("Nile, unknown scales", models.build_nile, 100, LIBRARY, BOTH),
    Job("Poisson trend, 1,000 nodes", models.build_poisson_trend, 100, LIBRARY, BOTH, DIAGONAL),
    Job("Student-t trend, 1,000 nodes", models.build_student_t_trend, 100, LIBRARY, BOTH, DIAGONAL),
    Job("crossed effects, 20,000 rows", models.build_crossed_effects, 10, CENTRED, BOTH, DIAGONAL),
    Job("Matérn GP, 1,000 points", models.build_matern_gp, 10, LIBRARY, ()),
    Job("coal-mining counts", models.build_coal_mining, 10, CENTRED, BOTH),
    Job("eight schools", models.build_eight_schools, 0.8, CENTRED, BOTH),
    Job("kidiq", models.build_kidiq, 0.8, CENTRED, (CENTRED,)),
    Job("logistic regression, 200 × 5", models.build_logistic_regression, 0.8, CENTRED, (CENTRED,)),
    Job("ridge, 5,000 × 30, unknown scales", models.build_ridge_regression, None, CENTRED, BOTH),
    Job("binomial rates in 60 groups", models.build_group_rates, None, CENTRED, BOTH),
    Job("noisy AR(1), 500 steps", models.build_autoregression, None, CENTRED, (CENTRED,)),
]


class Run(NamedTuple):
    method: str
    seconds: float
    ess: float
    rhat: float
    divergence_count: int

    @property
    def ess_per_second(self):
        return self.ess / self.seconds


def measure_run(build, parametrisation, adaptation=None):
    """Build and sample: by gt.sample, or by nutpie if there is an adaptation."""
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    start = time.perf_counter()
    model = build(parametrisation)
    if adaptation:
        options = {"nuts": {"adaptation": adaptation}, "compute_convergence_checks": False}
        options |= {"chains": CHAINS, "cores": os.cpu_count(), "random_seed": 1, "quiet": True}
        trace = pm.sample(DRAWS, model=model, **options)
    else:
        trace = gt.sample(model, DRAWS, CHAINS, random_seed=1, quiet=True)
    seconds = time.perf_counter() - start
    free_draws = trace.posterior.to_dataset()[[x.name for x in model.free_RVs]]
    ess, rhat = (
        np.concatenate([*map(np.ravel, f(free_draws).values())]) for f in (az.ess, az.rhat)
    )
    method = f"{parametrisation}, {adaptation}" if adaptation else trace.posterior.attrs["route"]
    return Run(method, seconds, ess.min(), rhat.max(), int(trace.sample_stats["diverging"].sum()))


def measure_in_new_process(cache, *arguments):
    environment = {"NUMBA_CACHE_DIR": cache, "PYTENSOR_FLAGS": f"base_compiledir={cache}"}
    with patch.dict(os.environ, environment), ProcessPoolExecutor(1, get_context("spawn")) as pool:
        run = pool.submit(measure_run, *arguments).result()
    print(arguments[0].__name__, run, file=sys.stderr, flush=True)
    return run


def measure_cold_and_warm(*arguments):
    with TemporaryDirectory() as cache:
        return measure_in_new_process(cache, *arguments), measure_in_new_process(cache, *arguments)


def estimate_upper_bound(build):
    """Return an upper bound for NUTS: independent draws, at three gradients each."""
    model = build(CENTRED)
    gradient = partial(model.compile_dlogp(), model.initial_point())
    gradient()  # Numba compiles at the first call
    with threadpool_limits(1):
        (seconds,) = measure_minimum_times(gradient)
    seconds *= 3 * CHAINS * (DRAWS + TUNE) / min(CHAINS, os.cpu_count())
    return Run("a bound, not a run", seconds, CHAINS * DRAWS, 1, 0)


def measure_peer(job):
    """Return the best cold and warm runs. Both adaptations share one compilation time."""
    if not job.peer_parametrisations:
        return [estimate_upper_bound(job.build)] * 2
    cold_runs, warm_runs = [], []
    for parametrisation in job.peer_parametrisations:
        with TemporaryDirectory() as cache:
            cold, *warm = (
                measure_in_new_process(cache, job.build, parametrisation, adaptation)
                for adaptation in ("diag", *job.adaptations)
            )
        compile_seconds = max(cold.seconds - warm[0].seconds, 0)
        cold_runs += [run._replace(seconds=run.seconds + compile_seconds) for run in warm]
        warm_runs += warm
    return (max(runs, key=lambda run: run.ess_per_second) for runs in (cold_runs, warm_runs))


def format_run(run):
    suffix = f", {run.divergence_count} divergent" * bool(run.divergence_count)
    return (
        run.method,
        f"{run.ess:,.0f} in {format_duration(run.seconds)}",
        f"{run.rhat:.3f}{suffix}",
    )


def format_ratio(ratio):
    return f"{ratio:,.{0 if ratio > 20 else 1}f}×"


def format_ratios(cold, warm, target):
    verdict = f"{target:g}×{', missed' * bool(warm < target)}" if target else ""
    return f"**{format_ratio(warm)}**", format_ratio(cold), verdict


def section():
    summary, runs, ratios = [], [], []
    for job in JOBS:
        gausstwin_runs = measure_cold_and_warm(job.build, job.parametrisation)
        peer_runs = [*measure_peer(job)]
        cold, warm = (
            a.ess_per_second / b.ess_per_second
            for a, b in zip(gausstwin_runs, peer_runs, strict=True)
        )
        ratios.append((cold, warm))
        summary.append([job.name, *format_ratios(cold, warm, job.target_ratio)])
        runs.append([job.name, *format_run(gausstwin_runs[1]), *format_run(peer_runs[1])])
    cold, warm = map(geometric_mean, zip(*ratios, strict=True))
    summary.append(["geometric mean", *format_ratios(cold, warm, 20)])
    run_columns = ["ESS", "R-hat"]
    return f"""## gt.sample

`sampling`. The least bulk ESS over all free variables, per second of building the model and
drawing {CHAINS} × {DRAWS:,} times, in a new process on all cores, with one seed. *Cold* starts with
empty Numba and PyTensor caches. The peer is the best of `pm.sample` (pymc {version("pymc")}, nutpie
{version("nutpie")}) with diagonal or low-rank adaptation, on the centred or the non-centred model
in `benchmarks/sampling_models.py`. `gt.sample` gets the model from `gausstwin.models` for the three
curves and the GP, and the centred one otherwise. The targets are for warm caches.

{format_table(["model", "warm", "cold", "target"], summary)}

The warm runs:

{format_table(["model", "our route", *run_columns, "the peer's best", *run_columns], runs)}

Where the peer's R-hat is far above 1, its ESS flatters it. On the GP, `pm.gp.Marginal` is too slow
to run, so it is credited with independent draws at three of its gradients each. The peer's
cold time is its warm time plus what an empty cache added to the run with diagonal adaptation.
Low-rank adaptation is left out on the two trends and the crossed effects, where it takes 3 to 5
minutes and gives fewer effective draws per second than the diagonal one.
"""
