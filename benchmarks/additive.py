"""`additive` on real data: agreement with the peers, speed, scaling and convergence."""

import json
import time
from functools import partial
from importlib.metadata import version

import arviz as az
import glmm
import numpy as np
import pandas as pd
from statsmodels.tsa.statespace.structural import UnobservedComponents
from threadpoolctl import threadpool_limits

import gausstwin as gt
from benchmarks.closed_forms import run_in_new_process
from benchmarks.sampling import format_ratio
from benchmarks.sampling_models import DATA_DIRECTORY
from benchmarks.timing import format_duration, format_table, measure_minimum_times
from gausstwin import analytic, models

APPLIED_DIRECTORY = DATA_DIRECTORY / "applied"
STRUCTURAL = "rw(time) + rw(time, order=2) + seasonal(time, period=12)"
FORMULAS = {
    "sleepstudy": "Reaction ~ Days + (1 + Days | Subject)",
    "Penicillin": "diameter ~ 1 + (1 | plate) + (1 | sample)",
    "InstEval": "y ~ service + (1 | s) + (1 | d) + (1 | dept)",
    "meuse": "np.log(zinc) ~ np.sqrt(dist) + gp(x, y, kernel=Matern12())",
    "co2": f"co2 ~ {STRUCTURAL}",
    "AirPassengers": f"np.log(passengers) ~ {STRUCTURAL}",
    "mcycle": "accel ~ s(times)",
}
SEEDS = 1, 2, 3


def load_table(name):
    return pd.read_csv(next(APPLIED_DIRECTORY.glob(f"{name}.csv*")))


def load_peer(key):
    return json.loads((APPLIED_DIRECTORY / "peer_results.json").read_text())[key]


def fit_additive(formula, table, is_integrated=False):
    """The whole call: the fit, and the means and sds of every term."""
    fit = analytic.additive(formula, table)
    fit = fit if is_integrated else fit.plug_in
    return fit, [(term.mean, term.sd) for term in fit.terms.values()]


def format_difference(actual, expected):
    return f"{np.abs(np.divide(actual, expected) - 1).max():.0e}"


def compare_estimates(key, peer_name):
    name, peer = key.split("/")[0], load_peer(key)
    fit = analytic.additive(FORMULAS[name], load_table(name)).plug_in
    actual, fixed = np.array([fit.hyperparameters[each] for each in fit.estimated]), ["", ""]
    if "polished" in peer:
        noise, *others = peer["polished"]["variance"].values()
        expected = np.sqrt([*others, noise])
        actual, expected = (each[expected > 1e-6] for each in (actual, expected))
        # statsmodels gives each of the 13 diffuse states the density of a standard normal's mode.
        log_likelihood = peer["polished"]["loglik"] + 13 * np.log(2 * np.pi) / 2
    else:
        expected, log_likelihood = list(peer["variance"].values()), peer["loglik"]
        fixed = [
            format_difference(values, [each[field] for each in peer["fixed"].values()])
            for field, values in (("estimate", fit["beta"].mean), ("se", fit["beta"].sd))
        ]
    if "range" in peer["variance"]:  # nlme has the range, the nugget's share and the total sd
        total = np.hypot(actual[0], actual[2])
        actual = [actual[1], (actual[2] / total) ** 2, total]
    gap = f"{abs(fit.log_restricted_likelihood - log_likelihood):.0e}"
    return name, peer_name, *fixed, format_difference(actual, expected), gap


def measure_distance(mean, key):
    peer = load_peer(key)
    return np.abs((mean - peer["linear_predictor"]) / peer["linear_predictor_se"]).max()


def build_glmm_call(name, table):
    factors = {"Subject", "plate", "sample", "s", "d", "dept"} & set(table)
    return partial(glmm.fit, table.astype(dict.fromkeys(factors, str)), FORMULAS[name], "gaussian")


def build_statsmodels_call(name, table):
    def run_peer():
        model = UnobservedComponents(table[name], "lltrend", seasonal=12, use_exact_diffuse=True)
        return model.fit(disp=False)

    return run_peer


SPEED_JOBS = {  # each peer is a name, a call or the key of its stored time, and the target
    ("InstEval", False): [("glmm", build_glmm_call, 2), ("lme4", "InstEval/lmer", 0)],
    ("sleepstudy", False): [("lme4", "sleepstudy/lmer", 2), ("glmm", build_glmm_call, 0)],
    ("mcycle", False): [("mgcv", "mcycle/gam_cr", 2)],
    ("co2", False): [("statsmodels", build_statsmodels_call, 5)],
    ("sleepstudy", True): [("rstanarm", "sleepstudy/rstanarm", 100)],
    ("mcycle", True): [("rstanarm", "mcycle/rstanarm", 100)],
}


def measure_speed(name, is_integrated, peers):
    table = load_table(name)
    call = partial(fit_additive, FORMULAS[name], table, is_integrated)
    fit, new = call()[0], table.sample(min(len(table), 1000), random_state=0)
    peer_calls = [source(name, table) for _, source, _ in peers if callable(source)]
    seconds, prediction_seconds, *measured = measure_minimum_times(
        call, lambda: fit.predict(new).sd, *peer_calls, budget=3
    )
    for peer, source, target in peers:
        peer_seconds = measured.pop(0) if callable(source) else load_peer(source)["cpu_s"]
        ratio = peer_seconds / seconds
        yield (
            f"{name}, {'integrated' if is_integrated else '`.plug_in`'}",
            peer if callable(source) else f"{peer}, stored",
            format_duration(peer_seconds),
            format_duration(seconds),
            f"**{format_ratio(ratio)}**",
            f"{target}×{', missed' * (ratio < target)}" if target else "",
            format_duration(prediction_seconds),
        )


LARGE_SCRIPT = """
import time, numpy as np, pandas as pd
from threadpoolctl import threadpool_limits
from benchmarks.timing import get_peak_memory
from gausstwin import analytic
for n in 3000, {}:
    rng = np.random.default_rng(0)
    g, x, z = rng.integers(n // 10, size=n), rng.normal(size=n), rng.random(n)
    u = rng.normal(size=(n // 10, 2)) @ [[1, 0.2], [0, 0.5]]
    y = 1 + x + u[g, 0] + u[g, 1] * x + np.sin(6 * z) + rng.normal(size=n)
    table, start = pd.DataFrame(dict(g=g, x=x, z=z, y=y)), time.perf_counter()
    with threadpool_limits(1):
        fit = analytic.additive("y ~ x + (x | g) + s(z)", table){}
        [(term.mean, term.sd) for term in fit.terms.values()]
print(time.perf_counter() - start, get_peak_memory())
"""


def measure_scaling(row_count):
    yield f"{row_count:,}"
    for attribute in ".plug_in", "":
        output = run_in_new_process(LARGE_SCRIPT.format(row_count, attribute))[1]
        seconds, peak = map(float, output.split())
        yield f"{format_duration(seconds)}, {peak:.2f} GB"


def build_count_models():
    """Each model's description, the model, and the key of mgcv's fit."""
    counties = load_table("nc_sids").eval("nonwhite = NWBIR74 / BIR74")
    counties["E"] = counties.BIR74 * counties.SID74.sum() / counties.BIR74.sum()
    loops = pd.DataFrame({"from": counties.region, "to": counties.region})
    graphs = {
        "scotland": load_table("scotland_adjacency"),
        "nc_sids": load_table("nc_sids_adjacency"),
        "nc_sids with islands": pd.concat([load_table("nc_sids_adjacency_cc89"), loops]),
    }
    ticks = "TICKS ~ C(YEAR) + scale(HEIGHT) + (1 | BROOD) + (1 | INDEX) + (1 | LOCATION)"
    cancers, deaths = (
        "Counts ~ I(X / 10) + offset(np.log(E))",
        "SID74 ~ nonwhite + offset(np.log(E))",
    )
    for name, term, formula, trials, peer in [
        ("cbpp", "groups", "incidence ~ C(period) + (1 | herd)", "size", None),
        ("grouseticks", "groups", ticks, None, None),
        ("scotland", "`icar`", f"{cancers} + icar(Region, graph=graph)", None, "gam_icar"),
        ("scotland", "`bym2`", f"{cancers} + bym2(Region, graph=graph)", None, None),
        ("nc_sids", "`icar`", f"{deaths} + icar(region, graph=graph)", None, "gam_icar"),
        ("nc_sids", "`bym2`", f"{deaths} + bym2(region, graph=graph)", None, "gam_bym"),
        ("nc_sids with islands", "`bym2`", f"{deaths} + bym2(region, graph=graph)", None, None),
        ("tokyo", "`s`", "y ~ s(time, period=366)", "n", "gam_cyclic"),
        ("tokyo", "`rw`", "y ~ rw(time, order=2, cyclic=True)", "n", "gam_cyclic"),
    ]:
        graph = graphs.get(name)  # noqa: F841 (the formula reads it)
        table = counties if name.startswith("nc_sids") else load_table(name)
        options = (
            {"likelihood": "binomial", "trials": trials} if trials else {"likelihood": "poisson"}
        )
        yield (
            f"{name}, {term}",
            models.additive(formula, table, **options),
            peer and f"{name}/{peer}",
        )


def measure_convergence(description, model, peer_key):
    runs = []
    for seed in SEEDS:
        start = time.perf_counter()
        trace = gt.sample(model, random_seed=seed, quiet=True)
        seconds = time.perf_counter() - start
        draws = trace.posterior.to_dataset()[[x.name for x in model.free_RVs]]
        mean = trace.posterior["f"].mean(["chain", "draw"]).values
        runs.append(
            [
                seconds,
                min(float(x.min()) for x in az.ess(draws).values()),
                max(float(x.max()) for x in az.rhat(draws).values()),
                int(trace.sample_stats["diverging"].sum()),
                measure_distance(mean, peer_key) if peer_key else 0,
            ]
        )
    seconds, ess, rhat, divergences, distances = np.transpose(runs)
    return (
        description,
        format_duration(np.median(seconds)),
        f"{ess.min():,.0f}",
        f"{rhat.max():.4f}",
        f"{divergences.sum():.0f}",
        f"{distances.max():.2f}" if peer_key else "",
    )


def section():
    estimates = [
        compare_estimates("sleepstudy/lmer", "lme4"),
        compare_estimates("Penicillin/lmer", "lme4"),
        compare_estimates("InstEval/lmer", "lme4"),
        compare_estimates("meuse/gls_exponential", "nlme"),
        compare_estimates("co2/statsmodels", "statsmodels"),
        compare_estimates("AirPassengers/statsmodels", "statsmodels"),
    ]
    spline = analytic.additive(FORMULAS["mcycle"], load_table("mcycle")).plug_in.mean
    with threadpool_limits(1):
        speeds = [row for job, peers in SPEED_JOBS.items() for row in measure_speed(*job, peers)]
    scaling = [[*measure_scaling(row_count)] for row_count in (10**4, 10**5, 10**6)]
    convergence = [measure_convergence(*each) for each in build_count_models()]
    estimate_columns = ["fixed effects", "their ses", "hyperparameters", "log likelihood"]
    speed_columns = ["job", "peer", "its time", "ours", "ratio", "target", "our `predict`"]
    convergence_columns = ["model", "time", "ESS", "R-hat", "divergences", "distance from mgcv"]
    stored = load_peer("versions")
    return f"""## Additive models

`additive`. The formulas are in `benchmarks/additive.py`. The results of R's packages are stored
ones, from lme4 {stored["lme4"]}, nlme {stored["nlme"]}, mgcv {stored["mgcv"]} and rstanarm \
{stored["rstanarm"]}.

**Estimates.** The largest relative difference between `.plug_in` and the peer, and the absolute one
in the restricted log likelihood (target: 4 digits). An sd whose estimate is 0 is not compared.

{format_table(["data", "peer", *estimate_columns], estimates)}

On mcycle, the spline is at most {measure_distance(spline, "mcycle/gam"):.2f} standard errors from \
mgcv's thin-plate spline, and {measure_distance(spline, "mcycle/gam_cr"):.2f} from
its cubic one (target: 0.5).

**Speed.** From the formula to the means and sds of every term, warm, on one thread. glmm
{version("glmm")} and statsmodels {version("statsmodels")} are timed in the same run, and R's \
packages are not. `predict` gives
the means and sds at the table's rows, or at 1,000 of them.

{format_table(speed_columns, speeds)}

**Scaling.** `y ~ x + (x | g) + s(z)` with ten rows a group, on one thread, and the whole process's
peak memory (target at 10⁶ rows: 20 s and 2 GB).

{format_table(["rows", "`.plug_in`", "integrated"], scaling)}

**Counts.** `gt.sample` with its defaults, on all cores, with {len(SEEDS)} seeds: the median time, \
the least bulk
ESS, the largest R-hat (target: under 1.01), and all divergences (target: none). The distance is the
largest between the posterior mean of the linear predictor and mgcv's estimate, in mgcv's standard
errors (target: 0.5).

{format_table(convergence_columns, convergence)}
"""
