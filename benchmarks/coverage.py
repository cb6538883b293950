"""How often 95% intervals contain the true value, when hyperparameters are unspecified."""

from threadpoolctl import threadpool_limits

from benchmarks.timing import format_table
from tests.interval_coverage import STUDIES, measure_coverage

OBSERVATION_COUNTS = 8, 15, 30
REPLICATE_COUNT = 1000  # a coverage of 0.93 then has a standard error of 0.008
MIN_COVERAGE = 0.9


def format_coverage(name, observation_count):
    integrated, plug_in = measure_coverage(name, observation_count, REPLICATE_COUNT)
    return f"**{integrated:.2f}**{', missed' * bool(integrated < MIN_COVERAGE)} ({plug_in:.2f})"


def section():
    with threadpool_limits(1):
        rows = [
            [description, *(format_coverage(name, n) for n in OBSERVATION_COUNTS)]
            for name, (description, _) in STUDIES.items()
        ]
    return f"""## Closed forms: coverage

`coverage`. The fraction of 95% intervals that contain the true value, over {REPLICATE_COUNT:,}
simulated data sets with every hyperparameter unspecified (target: {MIN_COVERAGE}). That of
`.plug_in` is in brackets.

{format_table(["model", *(f"n = {n}" for n in OBSERVATION_COUNTS)], rows)}
"""
