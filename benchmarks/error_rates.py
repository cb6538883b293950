"""The false-alarm rate and the power of `gt.check`. It counts verdicts and times nothing.

The result is part of the report's page on error rates, which ships with the package.
"""

import logging
import shutil
from collections import Counter
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from rich.progress import track
from scipy import linalg, signal, stats

import gausstwin as gt
from gausstwin import analytic
from gausstwin.report.render import write_page

ROOT = Path(__file__).parents[1]
CHAIN_COUNT, DRAW_COUNT = 4, 1000
RUNS = {1: 2000, 10: 1000, 40: 400, 200: 75, 1000: 25}  # by dimension, for each kind of chain
POWER_RUNS, REFERENCE_RUNS, NUTS_RUNS = 300, 1000, 1000


def simulate_autoregression(rng, size, phi):
    z = rng.standard_normal((CHAIN_COUNT, DRAW_COUNT, size))
    z[:, 1:] *= np.sqrt(1 - phi**2)
    return signal.lfilter([1], [1, -phi], z, axis=1) if phi else z


def simulate_rejections(rng, size, rejection_rate):
    accepted = rng.random((CHAIN_COUNT, DRAW_COUNT)) > rejection_rate
    last = np.maximum.accumulate(accepted * np.arange(DRAW_COUNT), axis=1)
    return np.take_along_axis(simulate_autoregression(rng, size, 0), last[..., None], axis=1)


def simulate_slow_component(rng, size, variance_fraction, phi):
    slow = simulate_autoregression(rng, size, phi)
    fast = simulate_autoregression(rng, size, 0)
    return np.sqrt(variance_fraction) * slow + np.sqrt(1 - variance_fraction) * fast


def simulate_metropolis(rng, size, step):
    z = simulate_autoregression(rng, size, 0)
    thresholds = 2 * rng.standard_exponential(z.shape)
    for i in range(1, DRAW_COUNT):
        current = z[:, i - 1]
        proposed = current + step * z[:, i]
        z[:, i] = np.where(proposed**2 < current**2 + thresholds[:, i], proposed, current)
    return z


# Each simulates chains whose every draw is exactly standard normal.
CHAIN_KINDS = {
    "independent": partial(simulate_autoregression, phi=0),
    "autocorrelation 0.75": partial(simulate_autoregression, phi=0.75),
    "70% of proposals rejected": partial(simulate_rejections, rejection_rate=0.7),
    "random-walk Metropolis": partial(simulate_metropolis, step=2.4),
    "a slow component with 3% of the variance": partial(
        simulate_slow_component, variance_fraction=0.03, phi=0.98
    ),
    "antithetic: autocorrelation −0.7": partial(simulate_autoregression, phi=-0.7),
}


def build_covariance(size):
    """Unequal sds, and correlations of 0.6 between neighbours."""
    sd = np.geomspace(0.1, 10, size)
    return 0.6 ** np.abs(np.subtract.outer(np.arange(size), np.arange(size))) * np.outer(sd, sd)


def count_verdicts(make_draws, expected, run_count):
    return Counter(gt.check(make_draws(), expected).verdict for _ in range(run_count))


def count_false_alarms(rng, chains, size, run_count):
    """Verdicts on correct draws."""
    mean, cov = np.arange(size), build_covariance(size)
    root = np.linalg.cholesky(cov)
    expected = analytic.Gaussian(mean, cov)
    return count_verdicts(lambda: mean + chains(rng, size) @ root.T, expected, run_count)


DISTRIBUTIONS = {
    "exponential": stats.expon(),
    "log-normal, σ = 0.5": stats.lognorm(0.5),
    "Student-t, 6 d.f.": stats.t(6),
    "uniform": stats.uniform(),
}


def count_reference_false_alarms(rng, distribution, run_count):
    """Verdicts on correct, autocorrelated draws of a posterior that is not Gaussian."""
    grid = np.linspace(-7, 7, 4001)
    values = distribution.ppf(stats.norm.cdf(grid))
    quantiles = {p: distribution.ppf(p) for p in (0.05, 0.5, 0.95)}
    expected = gt.Reference(distribution.mean(), distribution.std(), quantiles=quantiles)
    return count_verdicts(
        lambda: np.interp(simulate_autoregression(rng, 1, 0.6), grid, values), expected, run_count
    )


def count_harder_cases(rng, run_count):
    """Correct draws whose Monte Carlo error is hard to estimate from the draws."""
    slow = partial(simulate_slow_component, variance_fraction=0.02, phi=0.99)
    return {
        "a slow component whose correlation time is a tenth of a chain": count_false_alarms(
            rng, slow, 1, run_count
        ),
        "a reference with no fourth moment (inverse gamma, shape 4)": count_reference_false_alarms(
            rng, stats.invgamma(4), run_count
        ),
    }


def convert_to_student_t(rng, z):
    """Student-t with 8 degrees of freedom and variance 1, with z's correlations."""
    return z / np.sqrt(rng.chisquare(8, z.shape) / 6)


def restrict_to_one_coordinate(change):
    """A defect in one coordinate, chosen at random."""

    def inject_defect(rng, z):
        index = rng.integers(z.shape[2])
        z[..., index] = change(rng, z[..., index])
        return z

    return inject_defect


def negate_first_coordinate(rng, z):
    z[..., 0] *= -1
    return z


def draw_sign(rng):
    return rng.choice([-1, 1])


NEIGHBOUR_CORRELATIONS = linalg.toeplitz(0.6 ** np.arange(40))
ONE_PAIR_CORRELATIONS = np.eye(40)
ONE_PAIR_CORRELATIONS[0, 23] = ONE_PAIR_CORRELATIONS[23, 0] = 0.1

# The defect, the expected correlations, and the fraction of runs that must detect it.
DEFECTS = {
    "one mean off by 0.15 sd": (
        restrict_to_one_coordinate(lambda rng, z: z + 0.15 * draw_sign(rng)),
        NEIGHBOUR_CORRELATIONS,
        0.95,
    ),
    "one sd off by 12%": (
        restrict_to_one_coordinate(lambda rng, z: z * (1 + 0.12 * draw_sign(rng))),
        NEIGHBOUR_CORRELATIONS,
        0.95,
    ),
    "all sds off by 2%": (
        lambda rng, z: z * (1 + 0.02 * draw_sign(rng)),
        NEIGHBOUR_CORRELATIONS,
        0.95,
    ),
    "one correlation of 0.1 with the wrong sign": (
        negate_first_coordinate,
        ONE_PAIR_CORRELATIONS,
        0.95,
    ),
    "Student-t tails (8 d.f.) in every coordinate": (convert_to_student_t, np.eye(40), 0.9),
    "Student-t tails (8 d.f.) in one coordinate": (
        restrict_to_one_coordinate(convert_to_student_t),
        np.eye(40),
        0.9,
    ),
}


def count_detections(rng, defect, run_count):
    """Verdicts on independent draws in 40 dimensions with an injected defect."""
    inject_defect, correlation, _ = DEFECTS[defect]
    root = np.linalg.cholesky(correlation)
    expected = analytic.Gaussian(np.zeros(40), correlation)
    return count_verdicts(
        lambda: inject_defect(rng, simulate_autoregression(rng, 40, 0) @ root.T),
        expected,
        run_count,
    )


def build_nuts_problems(rng):
    """PyMC models with their exact posteriors: two twins, and one that is harder for NUTS."""
    import pymc as pm

    from gausstwin import models

    scalar = {"y": [3.0], "noise_sd": 1, "prior_mean": 0, "prior_sd": 1}
    curve = {"y": rng.normal(size=30), "noise_sd": 1, "precision": 36}
    with pm.Model() as correlated:
        pm.MvNormal("x", np.zeros(10), build_covariance(10))
    return {
        "`scalar_mean`, 1 dimension": (
            models.scalar_mean(**scalar),
            analytic.scalar_mean(**scalar),
        ),
        "`smooth`, 30 dimensions": (models.smooth(**curve), analytic.smooth(**curve)),
        "a correlated `pm.MvNormal`, 10 dimensions": (
            correlated,
            analytic.Gaussian(np.zeros(10), build_covariance(10)),
        ),
    }


def count_nuts_verdicts(rng, model, expected, run_count):
    """Verdicts on repeated runs of nutpie's NUTS."""
    import nutpie

    logging.getLogger("pymc").setLevel(logging.ERROR)
    compiled = nutpie.compile_pymc_model(model)
    sample = partial(
        nutpie.sample, compiled, chains=CHAIN_COUNT, draws=DRAW_COUNT, progress_bar=False
    )
    return count_verdicts(
        lambda: sample(seed=int(rng.integers(2**31)), cores=1), expected, run_count
    )


def format_counts(*labels, counts):
    cells = [counts.total(), counts["pass"], counts["inconclusive"], counts["fail"]]
    return "| " + " | ".join([*labels, *(f"{cell:,}" for cell in cells)]) + " |"


def format_alarm_summary(counts):
    """The rate among runs that reached a verdict, with its Clopper–Pearson bound."""
    failure_count, verdict_count = counts["fail"], counts["fail"] + counts["pass"]
    bound = stats.beta.ppf(0.95, failure_count + 1, verdict_count - failure_count)
    return (
        f"**{failure_count} of the {verdict_count:,} runs that reached a verdict failed: "
        f"{failure_count / verdict_count:.3%}** "
        f"(at most {bound:.3%}, with 95% confidence). The target of 0.1% is "
        f"{'met' if failure_count <= verdict_count / 1000 else 'NOT met'}."
    )


def measure_error_rates(rng):
    grid = [(kind, size) for kind in CHAIN_KINDS for size in RUNS]
    simulated = {
        (kind, size): count_false_alarms(rng, CHAIN_KINDS[kind], size, RUNS[size])
        for kind, size in track(grid, "Correct draws")
    }
    non_gaussian = {
        distribution: count_reference_false_alarms(rng, DISTRIBUTIONS[distribution], REFERENCE_RUNS)
        for distribution in DISTRIBUTIONS
    }
    nuts = {
        name: count_nuts_verdicts(rng, *problem, NUTS_RUNS)
        for name, problem in track(build_nuts_problems(rng).items(), "NUTS")
    }
    power = {
        defect: count_detections(rng, defect, POWER_RUNS)
        for defect in track(DEFECTS, "Injected defects")
    }

    columns = "runs | pass | inconclusive | fail |"
    lines = ["### Detection rates", ""]
    lines += [
        f"Independent draws in 40 dimensions with one injected defect, {POWER_RUNS} runs each."
    ]
    lines += ["", "| defect | detected | target | met |", "|---|--:|--:|---|"]
    for defect, counts in power.items():
        rate, target = counts["fail"] / POWER_RUNS, DEFECTS[defect][2]
        lines += [f"| {defect} | {rate:.1%} | {target:.0%} | {'yes' if rate >= target else 'NO'} |"]
    lines += ["", "### False alarms on simulated chains", ""]
    lines += [
        "Every draw follows a correlated Gaussian exactly, so every failure is a false alarm."
    ]
    lines += [format_alarm_summary(sum(simulated.values(), Counter()))]
    lines += ["", f"| chains | dimensions | {columns}", "|---|--:|--:|--:|--:|--:|"]
    lines += [
        format_counts(kind, f"{size:,}", counts=counts)
        for (kind, size), counts in simulated.items()
    ]
    lines += ["", "### False alarms against a reference that is not Gaussian", ""]
    lines += ["Chains of autocorrelation 0.6, against the true mean, sd and three quantiles."]
    lines += [format_alarm_summary(sum(non_gaussian.values(), Counter()))]
    lines += ["", f"| posterior | {columns}", "|---|--:|--:|--:|--:|"]
    lines += [
        format_counts(distribution, counts=counts) for distribution, counts in non_gaussian.items()
    ]
    lines += ["", "### False alarms on real NUTS runs", ""]
    lines += ["Each run is nutpie with its default tuning and a new seed."]
    lines += [format_alarm_summary(sum(nuts.values(), Counter()))]
    lines += ["", f"| model | {columns}", "|---|--:|--:|--:|--:|"]
    lines += [format_counts(name, counts=counts) for name, counts in nuts.items()]
    lines += ["", "### Harder cases", ""]
    lines += [
        "A run's error is estimated from the run, which may not reveal a very slow component or a"
    ]
    lines += ["very heavy tail. These draws are correct too, but the rate of 0.1% is not promised."]
    lines += ["", f"| case | {columns}", "|---|--:|--:|--:|--:|"]
    lines += [
        format_counts(name, counts=counts) for name, counts in count_harder_cases(rng, 4000).items()
    ]
    return "\n".join(lines) + "\n"


def write_template(name, text):
    """Store measured tables in the package, and render the committed page that includes them."""
    (ROOT / "gausstwin" / "report" / "templates" / name).write_text(text, encoding="utf-8")
    with TemporaryDirectory() as directory:
        write_page(Path(directory), "error-rates", "error-rates.md", {"error-rates": "Error rates"})
        shutil.copy(Path(directory, "error-rates.md"), ROOT / "reports")


def section() -> str:
    text = measure_error_rates(np.random.default_rng(0))
    write_template("measured.md", text)
    outcome = "Some targets are NOT met" if "NO" in text else "Every target is met"
    return (
        "## Error rates of `gt.check`\n\n"
        f"{outcome}. The counts are on the [report's own page](error-rates.md).\n"
    )


if __name__ == "__main__":
    print(section())
