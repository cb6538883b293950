"""A run's figures: the lecture's, the check's, and ArviZ's diagnostics."""

from io import BytesIO
from pathlib import Path
from typing import Any

import arviz as az
import matplotlib
import numpy as np
import xarray
from matplotlib import pyplot
from matplotlib.figure import Figure
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from gausstwin.catalogue import CaseRun
from gausstwin.checks import DrawsResult, Result
from gausstwin.checks.alignment import align_draws
from gausstwin.report.output import FIGURE_SUFFIXES, SIGNATURE

STYLE = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": "medium",
    "font.size": 10,
    "legend.fontsize": 9,
    "legend.frameon": False,
}
DPI = 110
DIAGNOSTIC_COORDINATE_COUNT = 3  # coordinates in the diagnostics


def save_figures(run: CaseRun, directory: Path) -> list[list[str]]:
    """Save the three figures, and return ArviZ's summary as rows of text."""
    matplotlib.use("agg")
    main_path, check_path, trace_path = (
        directory / f"{run.case.name}{suffix}" for suffix in FIGURE_SUFFIXES
    )
    with pyplot.style.context(["default", STYLE]):
        figure = Figure((5.6, 3.6), layout="constrained")
        run.case.plot(figure, run)
        _save_png(figure, main_path)

        _save_png(_plot_errors(run.checks["draws"]), check_path)

        selected = _select_coordinates(run)
        _save_png(_plot_traces(selected), trace_path, colour_count=40)
    pyplot.close("all")

    summary = az.summary(selected, round_to="none")
    formats = {"mean": ".5g", "sd": ".4g", "mcse_mean": ".2g", "mcse_sd": ".2g"}
    formats |= {"ess_bulk": ",.0f", "ess_tail": ",.0f", "r_hat": ".3f"}
    rows = [
        [str(label), *(format(row[column], spec) for column, spec in formats.items())]
        for label, row in summary.iterrows()
    ]
    return [["", *formats], *rows]


def _plot_errors(result: Result) -> Figure:
    """The check by test, and beside it by coordinate where there are several."""
    assert isinstance(result, DrawsResult)
    has_coordinate_panel = max(map(len, result.errors.values()), default=0) > 3
    size = (8.4 if has_coordinate_panel else 5.6, 1 + 0.16 * len(result.findings))
    figure = Figure(size, layout="constrained")
    axes = figure.subplots(
        1, 1 + has_coordinate_panel, squeeze=False, width_ratios=[2, 3][: 1 + has_coordinate_panel]
    )
    result.plot(axes[0, 0], by="test").set_title("", loc="left")
    if has_coordinate_panel:
        result.plot(axes[0, 1], by="coordinate").set_title("", loc="left")
    return figure


def _plot_traces(selected: xarray.Dataset) -> Figure:
    is_integer = all(each.dtype.kind == "i" for each in selected.values())
    chart = az.plot_trace_dist(
        selected,
        compact=False,
        kind="ecdf" if is_integer else "kde",
        visuals={"trace": {"linewidth": 0.3}},
        figure_kwargs={"figsize": (8.4, 0.3 + 1.2 * len(selected)), "layout": "constrained"},
    )
    figure: Figure = chart.viz["figure"].item()
    for ax in figure.axes:
        ax.set_ylabel("")
        ax.locator_params(axis="x", nbins=4)
    return figure


def _select_coordinates(run: CaseRun) -> xarray.Dataset:
    """A few coordinates that vary, spread over the variables that were checked."""
    variables = sorted(align_draws(run.draws, run.truth)[0], key=lambda each: each.values.shape[2])
    selected: dict[str, Any] = {}
    for remaining_count, variable in zip(range(len(variables), 0, -1), variables, strict=True):
        varying = np.flatnonzero(np.ptp(variable.values, axis=(0, 1)))
        count = min(
            len(varying), max(1, (DIAGNOSTIC_COORDINATE_COUNT - len(selected)) // remaining_count)
        )
        for index in varying[np.linspace(0, len(varying) - 1, count).astype(int)]:
            selected[variable.format_label(index)] = (
                ("chain", "draw"),
                variable.values[..., index],
            )
    return xarray.Dataset(selected, {dim: run.draws.posterior[dim] for dim in ("chain", "draw")})


def _save_png(figure: Figure, path: Path, colour_count: int = 255) -> None:
    """Save with a small palette, which makes the file a third of the size."""
    buffer = BytesIO()
    figure.savefig(buffer, format="png", dpi=DPI, pil_kwargs={"compress_level": 1})
    metadata = PngInfo()
    metadata.add_text("Comment", SIGNATURE)
    with Image.open(buffer) as image:
        quantised = image.convert("RGB").quantize(colour_count, Image.Quantize.MAXCOVERAGE)
    quantised.save(path, optimize=True, pnginfo=metadata)
