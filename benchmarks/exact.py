"""`gt.exact`: time and memory in new processes, digits, and agreement with PyMC's sampler."""

import logging
import time
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pymc as pm
import pytensor.sparse
import pytensor.tensor as pt
from scipy import sparse

import gausstwin as gt
from benchmarks.timing import format_duration, format_table, get_peak_memory

rng = np.random.default_rng(0)


def add_observations(mean, shape):
    pm.Normal("y", mean, 1, observed=rng.normal(size=shape))


def build_regression(row_count, column_count):
    add_observations(
        rng.normal(size=(row_count, column_count)) @ pm.Normal("beta", shape=column_count),
        row_count,
    )


def build_random_walk(step_count):
    start = pm.Normal.dist(0, 10)
    add_observations(
        pm.GaussianRandomWalk("x", sigma=0.1, init_dist=start, shape=step_count), step_count
    )


def build_cumsum_walk(step_count):
    path = pm.Normal("start", 0, 10) + 0.1 * pm.Normal("z", shape=step_count).cumsum()
    add_observations(pm.Deterministic("x", path), step_count)


def build_lattice(side_length):
    x = pm.Flat("x", shape=(side_length, side_length))
    pm.Potential("edges", -2 * sum((pt.diff(x, axis=axis) ** 2).sum() for axis in (0, 1)))
    add_observations(x, (side_length, side_length))


def build_adjacency(side_length):
    line = sparse.eye_array(side_length, k=1) + sparse.eye_array(side_length, k=-1)
    return sparse.csr_matrix(sparse.kronsum(line, line))


def build_car_lattice(side_length):
    x = pm.CAR(
        "x", mu=np.zeros(side_length**2), W=build_adjacency(side_length), alpha=0.99, tau=1.0
    )
    add_observations(pm.Normal("level", 0, 10) + x, side_length**2)


def build_quadratic_form_lattice(side_length):
    x, W = pm.Flat("x", shape=side_length**2), build_adjacency(side_length)
    pm.Potential("edges", -2 * x @ pytensor.sparse.dot(sparse.diags(W.sum(axis=0).A1) - W, x))
    add_observations(x, side_length**2)


def build_crossed_effects(row_count, level_count):
    effects = (pm.Normal(name, shape=level_count // 2) for name in ("person", "item"))
    mean = sum(each[rng.integers(level_count // 2, size=row_count)] for each in effects)
    add_observations(pm.Normal("level", 0, 10) + mean, row_count)


def build_gp(point_count):
    gp = pm.gp.Latent(cov_func=pm.gp.cov.Matern52(1, 1.0))
    add_observations(gp.prior("f", rng.uniform(0, 50, (point_count, 1))), point_count)


SMALL_CASES = [
    ("regression, 50 × 4", build_regression, 50, 4),
    ("random walk, 150 steps", build_random_walk, 150),
    ("`pm.gp.Latent`, 100 points", build_gp, 100),
]
LARGE_CASES = [
    ("`GaussianRandomWalk`, 10⁵ steps", build_random_walk, 10**5),
    ("**`GaussianRandomWalk`, 10⁶ steps**", build_random_walk, 10**6),
    ("**the same as a `cumsum`**", build_cumsum_walk, 10**6),
    ("**300 × 300 lattice, by squared differences**", build_lattice, 300),
    ("**the same, by `x @ Q @ x`**", build_quadratic_form_lattice, 300),
    ("**the same, by `pm.CAR`**", build_car_lattice, 300),
    ("950 × 950 lattice, by squared differences", build_lattice, 950),
    ("**crossed effects, 75,000 rows, 4,000 levels**", build_crossed_effects, 75_000, 4000),
    ("crossed effects, 750,000 rows, 4,000 levels", build_crossed_effects, 750_000, 4000),
    ("dense regression, 200,000 × 100", build_regression, 200_000, 100),
    ("`pm.gp.Latent`, 2,000 points", build_gp, 2000),
]


def solve_model(model):
    posterior = gt.exact(model)
    return [(part.mean, part.sd) for part in posterior.values()], posterior.log_normaliser


def sample_model(model, draw_count=1000):
    logging.disable(logging.WARNING)
    with warnings.catch_warnings(action="ignore"):
        return pm.sample(
            draw_count, model=model, chains=4, cores=1, random_seed=0, progressbar=False
        )


def measure_calls(job, repeat_count, build, *sizes):
    """Return the seconds that each call takes, and the process's peak memory in GB."""
    with pm.Model() as model:
        build(*sizes)
    timestamps = [time.perf_counter()]
    timestamps += [(job(model), time.perf_counter())[1] for _ in range(repeat_count)]
    return *np.diff(timestamps), get_peak_memory()


def measure_in_new_process(*arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(measure_calls, *arguments).result()


def build_small_table():
    rows = []
    for name, *case in SMALL_CASES:
        first, second, _ = min(measure_in_new_process(solve_model, 2, *case) for _ in range(2))
        pymc_seconds = min(measure_in_new_process(sample_model, 1, *case)[0] for _ in range(2))
        rows.append(
            [
                name,
                *map(format_duration, (first, second, pymc_seconds)),
                f"{pymc_seconds / first:.0f}×",
            ]
        )
    return format_table(["model", "first call", "second call", "`pm.sample`", "ratio"], rows)


def build_large_table():
    results = [  # the first process fills Numba's cache
        (name, *min(measure_in_new_process(solve_model, 1, *case) for _ in range(2)))
        for name, *case in LARGE_CASES
    ]
    rows = [
        [name, format_duration(seconds), f"{memory:.2f} GB"] for name, seconds, memory in results
    ]
    return format_table(["model", "time", "peak memory"], rows)


def check_example(name):
    from tests.graph.examples import build_example
    from tests.graph.oracle import compute_errors

    model, expected = build_example(name)
    posterior = gt.exact(model)
    verdict = gt.check(sample_model(model, 2000), posterior).verdict
    return compute_errors(posterior, expected), verdict


def describe_agreement():
    from tests.graph.examples import EXAMPLES

    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        errors, verdicts = zip(*pool.map(check_example, EXAMPLES), strict=True)
    mean, sd, evidence = np.floor(-np.log10(np.max(errors, axis=0))).astype(int)
    counts = ", ".join(f"{count} {verdict}" for verdict, count in Counter(verdicts).most_common())
    failures = [
        f"`{name}`" for name, verdict in zip(EXAMPLES, verdicts, strict=True) if verdict != "pass"
    ]
    return (
        f"On the {len(EXAMPLES)} models of `tests/graph/examples/`, the worst agreement with "
        f"independent formulas is {mean} digits in a mean, {sd} in an sd and {evidence} in the log "
        "evidence. `gt.check(pm.sample(model=m), gt.exact(m))`, with 4 × 2,000 draws, "
        f"gives {counts}{f' ({", ".join(failures)})' * bool(failures)}."
    )


def section():
    return f"""## gt.exact

`exact`. Each row is a new process that has imported PyMC and built the model, the faster of two, so
that compile caches are warm. The time covers importing the solver, `gt.exact`, and the mean and sd
of every variable and Deterministic. `pm.sample` runs four chains on one core. The target for a
small model is under 0.5 s, and 10 times less than `pm.sample`.

{build_small_table()}

The target for the rows in bold is under 10 s and 2 GB. Memory is that of the whole process, of
which PyMC takes about 0.2 GB.

{build_large_table()}

{describe_agreement()}
"""
