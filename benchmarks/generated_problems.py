"""`gt.sample` and the closed forms against brute-force quadrature, on generated problems.

Without a selection, each study runs seeds 0 to 999 and rewrites its part of the error-rates page.
"""

import argparse
import multiprocessing
import os
import signal
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, as_completed

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.error_rates import write_template
from benchmarks.timing import format_table
from tests.generated import studies
from tests.generated.problems import FAMILIES, generate_problem, get_family
from tests.generated.subjects import has_closed_form

SEEDS = range(1000)
FALSE_ALARM_RATE, MAX_WARNING_RATE = 0.001, 0.01
VERDICTS = ("pass", "fail", "inconclusive", "crash")
TIMEOUT_SECONDS = 300  # of CPU time for one problem, after which it counts as a crash


def raise_timeout(*_):
    raise TimeoutError(f"no result after TIMEOUT_SECONDS={TIMEOUT_SECONDS} of CPU time")


def run_problem(judge, seed):
    signal.signal(signal.SIGPROF, raise_timeout)
    signal.setitimer(signal.ITIMER_PROF, TIMEOUT_SECONDS, 1)  # repeats, as a fallback may catch it
    with threadpool_limits(1):
        return judge(seed)


def run_study(judge, seeds, worker_count, verbose):
    """Prints every outcome that is not a clean pass as soon as it arrives."""
    outcomes = []
    with ProcessPoolExecutor(worker_count, multiprocessing.get_context("spawn")) as pool:
        for future in as_completed([pool.submit(run_problem, judge, seed) for seed in seeds]):
            outcomes.append(outcome := future.result())
            if verbose or not outcome.is_clean:
                progress = f"[{len(outcomes)}/{len(seeds)}, {outcome.cpu_seconds:.1f} s]"
                print(progress, outcome, flush=True)
    return sorted(outcomes, key=lambda outcome: outcome.seed)


def group_by_family(outcomes):
    groups = {f"`{name}`": [each for each in outcomes if each.family == name] for name in FAMILIES}
    return {name: group for name, group in groups.items() if group} | {"**all**": outcomes}


def count_verdicts(outcomes):
    counts = Counter(outcome.verdict for outcome in outcomes)
    return [len(outcomes), *(counts[verdict] for verdict in VERDICTS)]


def format_status(is_met):
    return "yes" if is_met else "NO"


def format_seed_lists(outcomes):
    seeds = {
        verdict: [str(outcome.seed) for outcome in outcomes if outcome.verdict == verdict]
        for verdict in VERDICTS[1:]
    }
    lists = [f"{verdict}: {', '.join(each)}" for verdict, each in seeds.items() if each]
    return [f"Seeds that did not pass, by verdict. {'; '.join(lists).capitalize()}."] * bool(lists)


def format_sampler_results(outcomes):
    rows = {
        family: [
            *count_verdicts(group),
            sum(bool(outcome.convergence_warnings) for outcome in group),
            sum(outcome.route == "pymc" for outcome in group),
        ]
        for family, group in group_by_family(outcomes).items()
    }
    total, passes, fails, _, crashes, warning_count, _ = rows["**all**"]
    targets = [
        ("crashes", crashes, total, 0),
        ("fails, among passes and fails", fails, max(passes + fails, 1), FALSE_ALARM_RATE),
        ("convergence warnings", warning_count, total, MAX_WARNING_RATE),
    ]
    target_rows = [
        [name, f"{count} of {size:,}", f"at most {rate:.1%}", format_status(count <= rate * size)]
        for name, count, size, rate in targets
    ]
    header = ["family", "problems", *VERDICTS, "convergence warning", "fallback to `pm.sample`"]
    return [
        format_table(["outcome", "measured", "target", "met"], target_rows),
        format_table(header, [[family, *row] for family, row in rows.items()]),
    ]


def format_closed_form_results(outcomes):
    rows, limit = [], studies.MAX_FEW_HYPERPARAMETERS
    for label, count in ((f"up to {limit}", limit), (f"over {limit}", limit + 1)):
        group = [
            each for each in outcomes if (each.hyperparameter_count > limit) == (count > limit)
        ]
        for name, tolerance in studies.get_tolerances(count).items():
            if errors := [outcome.errors[name] for outcome in group if outcome.errors]:
                figures = [f"{error:.4f}" for error in np.quantile(errors, [0.99, 1])]
                status = format_status(np.max(errors) <= tolerance)
                rows.append([label, len(errors), name, *figures, tolerance, status])
    header = [
        "hyperparameters",
        "problems",
        "error of",
        "99th percentile",
        "worst",
        "target",
        "met",
    ]
    counts = [[name, *count_verdicts(group)] for name, group in group_by_family(outcomes).items()]
    return [format_table(header, rows), format_table(["family", "problems", *VERDICTS], counts)]


STUDIES = {
    "sampler": (studies.judge_sampler, format_sampler_results),
    "closed-forms": (studies.judge_closed_form, format_closed_form_results),
}


def measure_study(name, seeds=SEEDS, worker_count=None, verbose=False):
    judge, format_results = STUDIES[name]
    selected = [
        seed for seed in seeds if name == "sampler" or has_closed_form(generate_problem(seed))
    ]
    outcomes = run_study(judge, selected, worker_count or os.process_cpu_count(), verbose)
    text = "\n\n".join([*format_results(outcomes), *format_seed_lists(outcomes)]) + "\n"
    if seeds is SEEDS:
        write_template(f"generated-{name}.md", text)
    return text


def section() -> str:
    text = "".join(measure_study(name) for name in STUDIES)
    outcome = "Some targets are NOT met" if "| NO |" in text else "Every target is met"
    return (
        "## Generated problems against quadrature\n\n"
        f"{outcome}. The counts are on the [page of error rates](error-rates.md).\n"
    )


def parse_seeds(text):
    """`7` is one seed, and `100:200` a half-open range."""
    start, _, stop = text.partition(":")
    return range(int(start), int(stop or int(start) + 1))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("seeds", nargs="*", type=parse_seeds, help="such as 7 12 100:200")
    parser.add_argument("--family", nargs="+", choices=FAMILIES, help="only these families' seeds")
    parser.add_argument("--workers", type=int, help="the process count; by default one a core")
    parser.add_argument("--verbose", action="store_true", help="print the passes too")
    options = parser.parse_args()
    seeds = [seed for each in options.seeds for seed in each] or SEEDS
    if options.family:
        seeds = [seed for seed in seeds if get_family(seed) in options.family]
    print(measure_study(options.study, seeds, options.workers, options.verbose))


if __name__ == "__main__":
    main()
