"""Correct digits on legitimate but ill-conditioned problems, beside the peers."""

import warnings

import numpy as np
import statsmodels.api as sm
from celerite2 import GaussianProcess, terms
from scipy.signal import whittaker_henderson
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as sklearn_kernels
from sklearn.linear_model import Ridge

from benchmarks.timing import format_table
from gausstwin import analytic
from gausstwin.analytic.kernels import RBF, Matern32, Matern52
from tests import precise

# Each problem returns the exact answer, our result, and a call for each peer's mean and sd.


def solve_smoothing(n, whittaker, noise_sd=1.0, gap=False):
    y = 100 + np.random.default_rng(n).standard_normal(n).cumsum()
    y[n // 4 : 3 * n // 4 * gap] = np.nan
    precision, weights = 4 * whittaker / noise_sd**2, np.isfinite(y) * 1.0

    def run_statsmodels():
        model = sm.tsa.UnobservedComponents(y, "smooth trend", use_exact_diffuse=True)
        states = model.smooth([noise_sd**2, 4 / precision], return_ssm=True)
        return states.smoothed_state[0], np.sqrt(states.smoothed_state_cov[0, 0])

    def run_scipy():
        return whittaker_henderson(np.nan_to_num(y), lamb=whittaker, weights=weights).x, None

    result = analytic.smooth(y, noise_sd=noise_sd, precision=precision)
    return (
        precise.solve_smooth(y, noise_sd, precision),
        result,
        {"SciPy": run_scipy, "statsmodels": run_statsmodels},
    )


def solve_polynomial(n, degree, start):
    x = np.linspace(start, start + 30, n)
    X, y = np.vander(x, degree + 1), np.sin(x / 5) + np.random.default_rng(n).normal(0, 0.1, n)

    def run_statsmodels():
        fit = sm.OLS(y, X).fit(method="qr", cov_type="fixed scale", cov_kwds={"scale": 0.01})
        return fit.params, fit.bse

    result = analytic.regression(X, y, noise_sd=0.1, prior_sd=np.inf)
    return precise.solve_regression(X, y, 0.1, np.inf), result, {"statsmodels": run_statsmodels}


def solve_dummies(n):
    rng = np.random.default_rng(n)
    X = np.column_stack([np.ones(n), np.eye(4)[rng.integers(4, size=n)]])
    y = X @ np.arange(5.0) + rng.standard_normal(n)
    result = analytic.regression(X, y, noise_sd=1, prior_sd=1e6)
    peers = {"scikit-learn": lambda: (Ridge(1e-12, fit_intercept=False).fit(X, y).coef_, None)}
    return precise.solve_regression(X, y, 1, 1e6), result, peers


def solve_gp(n, kernel, noise_sd):
    rng = np.random.default_rng(n)
    x = np.sort(rng.uniform(0, 10, n))
    y, new = np.sin(x / 3) + noise_sd * rng.standard_normal(n), np.sort([*x[:3], -1, 4.5, 11])
    amplitude, length = kernel.amplitude, kernel.length_scale

    def run_scikit_learn():
        shape = sklearn_kernels.Matern(length, nu=getattr(kernel, "states", np.inf) - 0.5)
        peer = GaussianProcessRegressor(amplitude**2 * shape, alpha=noise_sd**2, optimizer=None)
        return peer.fit(x[:, None], y).predict(new[:, None], return_std=True)

    def run_celerite():
        term = terms.Matern32Term(sigma=amplitude, rho=length, eps=1e-5 / length)
        peer = GaussianProcess(term, t=x, diag=noise_sd**2)
        mean, variance = peer.predict(y, new, return_var=True)
        return mean, np.sqrt(variance)

    peers = {"scikit-learn": run_scikit_learn} | (
        {"celerite2": run_celerite} if type(kernel) is Matern32 else {}
    )
    result = analytic.gp(x, y, kernel=kernel, noise_sd=noise_sd).predict(new)
    return precise.solve_gp(x, y, kernel, noise_sd, new), result, peers


PROBLEMS = {
    "smoothing, Whittaker parameter 1,600": lambda n: solve_smoothing(n, 1600),
    "smoothing, parameter 10¹⁴": lambda n: solve_smoothing(n, 1e14),
    "smoothing, noise 10⁻⁹, half missing": lambda n: solve_smoothing(n, 1e-12, 1e-9, gap=True),
    "polynomial of degree 10": lambda n: solve_polynomial(n, 10, 0),
    "cubic in the year": lambda n: solve_polynomial(n, 3, 1990),
    "intercept and every dummy, vague prior": solve_dummies,
    "Matérn-3/2, noise 0.1": lambda n: solve_gp(n, Matern32(1, 2), 0.1),
    "Matérn-3/2, noise 10⁻⁷": lambda n: solve_gp(n, Matern32(1, 2), 1e-7),
    "Matérn-5/2 near the spline limit": lambda n: solve_gp(n, Matern52(1e3, 1e3), 1e-4),
    "RBF, noise 10⁻⁶": lambda n: solve_gp(n, RBF(1, 1.5), 1e-6),
    "RBF near the polynomial limit": lambda n: solve_gp(n, RBF(1e4, 1e3), 1e-3),
}


def format_digits(call, expected):
    try:
        with warnings.catch_warnings(action="ignore"):
            mean, sd = call()
    except Exception:  # each peer has its own kind of failure
        return "fails"
    digit_counts = [precise.count_correct_digits(mean, expected.mean, np.abs(expected.mean).max())]
    digit_counts += (
        [] if sd is None else [precise.count_correct_digits(sd, expected.sd, expected.sd)]
    )
    return " / ".join(f"{np.clip(each, 0, 16) + 0:.1f}" for each in digit_counts)


def section():
    rows = []
    for description, problem in PROBLEMS.items():
        for n in (30, 120):
            expected, result, peers = problem(n)
            peer_digits = "; ".join(
                f"{name} {format_digits(call, expected)}" for name, call in peers.items()
            )
            rows.append(
                [
                    description,
                    n,
                    f"**{format_digits(lambda g=result: (g.mean, g.sd), expected)}**",
                    peer_digits,
                ]
            )
    return f"""## Closed forms: digits

`digits`. Correct digits of the mean / of the sds, from the default call, against the textbook
formula in 160-digit arithmetic. Errors are relative to the largest mean and to each sd. A peer
with one figure gives no sds.

{format_table(["problem", "n", "ours", "peers"], rows)}
"""
