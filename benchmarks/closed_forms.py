"""The closed forms' speed, beside SciPy, statsmodels, scikit-learn and celerite2."""

import subprocess
import sys
import time
from functools import partial
from importlib.metadata import version

import numpy as np
from celerite2 import GaussianProcess, terms
from scipy.signal import whittaker_henderson
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as sklearn_kernels
from sklearn.linear_model import BayesianRidge
from statsmodels.tsa.statespace.structural import UnobservedComponents
from threadpoolctl import threadpool_limits

from benchmarks.timing import format_duration, format_table, measure_minimum_times
from gausstwin import analytic
from gausstwin.analytic.kernels import RBF, Matern32


def get_moments(gaussian):
    return gaussian.mean, gaussian.sd


def simulate_curve(n):
    rng = np.random.default_rng(n)
    return np.sin(np.arange(n) / 50) + 0.3 * rng.standard_normal(n), rng


def simulate_uneven_curve(n):
    rng = np.random.default_rng(n)
    x = np.sort(rng.uniform(0, n / 10, n))
    return x, np.sin(x) + 0.3 * rng.standard_normal(n), rng


# Each job returns our call and the peer's. Both give the same first result, which is checked.


def build_smooth_calls(n):
    y, _ = simulate_curve(n)
    return (
        lambda: get_moments(analytic.smooth(y, noise_sd=0.5, precision=16 * 1600))[0],
        lambda: whittaker_henderson(y, lamb=1600).x,
    )


def build_weighted_smooth_calls(n):
    y, rng = simulate_curve(n)
    noise_sd, missing = rng.uniform(0.2, 2, n), rng.random(n) < 0.2
    with_gaps, weights = np.where(missing, np.nan, y), np.where(missing, 0, noise_sd**-2)
    return (
        lambda: get_moments(analytic.smooth(with_gaps, noise_sd=noise_sd, precision=4 * 1600))[0],
        lambda: whittaker_henderson(y, lamb=1600, weights=weights).x,
    )


def build_trend_calls(n):
    y, _ = simulate_curve(n)

    def run_peer():
        model = UnobservedComponents(y, "smooth trend")
        return model.smooth([0.25, 0.25 / 1600], return_ssm=True).smoothed_state[0]

    return build_smooth_calls(n)[0], run_peer


def build_integrated_smooth_calls(n):
    y, _ = simulate_curve(n)
    return lambda: get_moments(analytic.smooth(y))[0], lambda: whittaker_henderson(y, lamb="reml").x


def build_plug_in_calls(n, kernel):
    x, y, _ = simulate_uneven_curve(n)
    return (
        lambda: get_moments(analytic.gp(x, y, kernel=kernel))[0],
        lambda: get_moments(analytic.gp(x, y, kernel=kernel).plug_in)[0],
    )


def build_celerite_process(x):
    return GaussianProcess(terms.Matern32Term(sigma=1, rho=2, eps=1e-4), t=x, diag=0.09)


def build_evidence_calls(n):
    x, y, _ = simulate_uneven_curve(n)
    return (
        lambda: analytic.gp(x, y, kernel=Matern32(1, 2), noise_sd=0.3).log_evidence,
        lambda: build_celerite_process(x).log_likelihood(y),
    )


def build_prediction_calls(n):
    x, y, rng = simulate_uneven_curve(n)
    new = np.sort(rng.uniform(0, n / 10, n))
    return (
        lambda: get_moments(analytic.gp(x, y, kernel=Matern32(1, 2), noise_sd=0.3).predict(new))[0],
        lambda: build_celerite_process(x).predict(y, new, return_var=True)[0],
    )


def build_rbf_calls(n, dimensions=1):
    rng = np.random.default_rng(n)
    x, new = (rng.uniform(0, 10, (count, dimensions)) for count in (n, n // 3))
    y = np.sin(x).sum(axis=1) + 0.1 * rng.standard_normal(n)
    peer = GaussianProcessRegressor(sklearn_kernels.RBF(1.0), alpha=0.01, optimizer=None)
    return (
        lambda: get_moments(analytic.gp(x, y, kernel=RBF(1, 1), noise_sd=0.1).predict(new))[0],
        lambda: peer.fit(x, y).predict(new, return_std=True)[0],
    )


def build_regression_calls(n):
    rng = np.random.default_rng(n)
    X = rng.standard_normal((n, 100))
    y = X @ rng.standard_normal(100) + rng.standard_normal(n)
    return (
        lambda: get_moments(analytic.regression(X, y, intercept=True))[0][1:],
        lambda: BayesianRidge().fit(X, y).coef_,
    )


WHITTAKER = "SciPy `whittaker_henderson`, mean only"
JOBS = [  # description, peer, job, and the target at each size
    (
        "`smooth`, mean and sd",
        WHITTAKER,
        build_smooth_calls,
        {10**3: 1, 10**4: 0, 10**5: 2, 10**6: 2},
    ),
    (
        "the same, with gaps and weights",
        WHITTAKER,
        build_weighted_smooth_calls,
        {10**3: 0, 10**5: 2, 10**6: 2},
    ),
    (
        "`smooth`, mean and sd",
        "statsmodels smooth trend",
        build_trend_calls,
        {10**5: 100, 10**6: 100},
    ),
    (
        "`smooth`, hyperparameters integrated out",
        'SciPy `lamb="reml"`',
        build_integrated_smooth_calls,
        {10**3: 0, 10**5: 5, 10**6: 5},
    ),
    ("Matérn-3/2 evidence", "celerite2", build_evidence_calls, {10**3: 0, 10**5: 0, 10**6: 1.5}),
    (
        "Matérn-3/2 mean and sd at n new points",
        "celerite2",
        build_prediction_calls,
        {10**3: 0, 10**4: 500},
    ),
    (
        "dense RBF, mean and sd at n/3",
        "scikit-learn",
        build_rbf_calls,
        {300: 0, 1000: 0, 3000: 1.8},
    ),
    ("the same, in 3 dimensions", "scikit-learn", lambda n: build_rbf_calls(n, 3), {3000: 1.8}),
    (
        "regression on 100 columns, hyperparameters integrated out",
        "`BayesianRidge`",
        build_regression_calls,
        {2000: 0, 200_000: 10},
    ),
    (
        "`gp`, `Matern32()`, integrated",
        "its `.plug_in`",
        partial(build_plug_in_calls, kernel=Matern32()),
        {10**3: 1 / 3, 10**5: 1 / 3},
    ),
    (
        "`gp`, `RBF()`, integrated",
        "its `.plug_in`",
        partial(build_plug_in_calls, kernel=RBF()),
        {300: 1 / 3, 1000: 1 / 3},
    ),
]

PEAK_MEMORY_SCRIPT = """
import numpy as np
from benchmarks.timing import get_peak_memory
from gausstwin import analytic
fit = analytic.smooth(np.random.default_rng(0).standard_normal({}), {})
fit.mean, fit.sd
print(get_peak_memory())
"""
FIRST_CALLS = {
    "smooth": "smooth([0, 1, 0, 2], noise_sd=1, precision=2)",
    "regression": "regression([0, 1, 2], [1, 2, 6], noise_sd=1, prior_sd=1)",
    "gp": "gp([0, 1, 3], [1, 2, 0], kernel=analytic.kernels.Matern32(1, 2), noise_sd=1)",
}


def run_in_new_process(code):
    start = time.perf_counter()
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    return time.perf_counter() - start, done.stdout


def time_first_call(call):
    code = f"from gausstwin import analytic; fit = analytic.{call}; fit.mean, fit.sd"
    return min(run_in_new_process(code)[0] for _ in range(3))


def measure_row(description, peer, job, n, target):
    call, peer_call = job(n)
    result = call()
    answers = []
    gausstwin_time, peer_time = measure_minimum_times(
        call, lambda: answers.__setitem__(slice(None), [peer_call()])
    )
    np.testing.assert_allclose(result, answers[0], rtol=1e-3, atol=0.02)
    speedup = peer_time / gausstwin_time
    ratio = f"{speedup:,.{0 if speedup > 20 else 1 if speedup > 1 else 2}f}×"
    verdict = (
        f"{target:.3g}×{'' if peer_time >= target * gausstwin_time else ', missed'}"
        if target
        else ""
    )
    return (
        description,
        f"{n:,}",
        peer,
        format_duration(peer_time),
        format_duration(gausstwin_time),
        f"**{ratio}**",
        verdict,
    )


def section():
    with threadpool_limits(1):
        rows = [measure_row(*job, n, target) for *job, sizes in JOBS for n, target in sizes.items()]
    peers = ", ".join(
        f"{p} {version(p)}" for p in ("scipy", "statsmodels", "scikit-learn", "celerite2")
    )
    starts = ", ".join(
        f"{time_first_call(call):.2f} s for `{name}`" for name, call in FIRST_CALLS.items()
    )
    peak = float(
        run_in_new_process(PEAK_MEMORY_SCRIPT.format(10**7, "noise_sd=1, precision=1e4"))[1]
    )
    integrated_peak = float(run_in_new_process(PEAK_MEMORY_SCRIPT.format(10**6, "order=2"))[1])
    return f"""## Closed forms: speed

`closed_forms`. The whole public call, validation included, warm, on one thread; the least of
repeated turns. Each pair is checked to give the same answer. Peers: {peers}.

{format_table(["job", "n", "peer", "its time", "ours", "ratio", "target"], rows)}

Smoothing 10⁷ points, with sds, peaks at {peak:.2f} GB for the whole process (target: 1 GB).
With both hyperparameters integrated out, 10⁶ points of white noise peak at
{integrated_peak:.2f} GB.
With Numba's cache on disk, a new process imports the library and makes a first small call in
{starts} (target: 1.5 s).
"""
