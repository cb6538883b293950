"""Timers and tables for the benchmarks."""

import re
import time
from pathlib import Path

MIN_REPEAT_COUNT, MAX_REPEAT_COUNT = 3, 2000
MAX_REPEATED_SECONDS = 3  # a slower call is timed only until `budget` is spent


def measure_minimum_times(*calls, budget=1.0):
    """Each call's minimum time in seconds. The calls are interleaved, so load affects all alike."""
    minima, totals = [float("inf")] * len(calls), [0.0] * len(calls)
    for repeat in range(MAX_REPEAT_COUNT):
        for i, call in enumerate(calls):
            if totals[i] < budget or (
                repeat < MIN_REPEAT_COUNT and minima[i] < MAX_REPEATED_SECONDS
            ):
                start = time.perf_counter()
                call()
                elapsed = time.perf_counter() - start
                minima[i], totals[i] = min(minima[i], elapsed), totals[i] + elapsed
    return minima


def get_peak_memory():
    """The process's own peak in GB, on Linux. `ru_maxrss` would include its parent's."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e9


def format_duration(seconds):
    unit, factor = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{float(f'{seconds * factor:.3g}'):g} {unit}"


def format_table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)
