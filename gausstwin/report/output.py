"""The output directory of `gausstwin verify`, in which only its own files are ever replaced.

Each file carries `SIGNATURE` in a standard comment field: an HTML comment, a PNG text chunk or a
netCDF attribute. A run writes into a temporary subdirectory, and moves complete files into place.
"""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import xarray
from PIL import Image

from gausstwin.core.formatting import format_names

SIGNATURE = "Written by gausstwin verify, which overwrites this file."
PAGE_SIGNATURE = f"<!-- {SIGNATURE} -->"
PAGE_SUFFIXES = (".html", ".md")
FIGURE_DIRECTORY = "figures"
FIGURE_SUFFIXES = (".png", "-check.png", "-trace.png")
MAX_PAGE_SIZE = 2**23  # bytes; the largest page is under a twentieth of this

# Version 0.1.0 signed only its index. Its other files are recognised by their content.
UNSIGNED_PAGE_PATTERN = re.compile(
    r"""(?xs)
      <!doctype\ html>.*\ ·\ gausstwin</title>.*<nav><div>\n<b>gausstwin</b>\n
    | \#\ .*\n<summary>The\ check\ and\ diagnostics\ of\ <code>.*\n\#\#\ The\ twins'\ source\n
    | \#\ Claims\ and\ errata\n\nEach\ claim\ is\ a\ formula\ as\ the\ lecture\ writes\ it,
    | \#\ Error\ rates\n\nA\ pass\ means\ something\ only\ if\ we\ know\ how\ often\ the\ check
    """
)
UNSIGNED_FIGURE_SIZES = frozenset(  # in pixels: main figures, check figures and traces
    [(616, 396), (825, 396), (1056, 374), (396, 418)]
    + [(width, 110 + 88 * rows // 5) for width in (616, 924) for rows in range(18)]
    + [(924, 33 + 132 * rows) for rows in range(1, 5)]
)
MAX_PLOTTING_SECONDS = 120  # between saving a case's draws and saving its last figure


class ForeignFileError(ValueError):
    """The run would replace a file that `gausstwin verify` did not write."""


@dataclass(frozen=True)
class OutputDirectory:
    """A directory, and the pages and cases whose files one run writes in it."""

    path: Path
    page_names: Sequence[str]
    case_names: Sequence[str]

    def list_files(self) -> list[Path]:
        """The files of the run, relative to `path`. The index is last."""
        pages = sorted(self.page_names, key=lambda name: name == "index")
        return [
            *(Path(f"{name}.nc") for name in self.case_names),
            *(Path(FIGURE_DIRECTORY, n + end) for n in self.case_names for end in FIGURE_SUFFIXES),
            *(Path(name + suffix) for name in pages for suffix in PAGE_SUFFIXES),
        ]

    def check_ownership(self) -> None:
        """Raise a ForeignFileError if any file of the run exists and is not an earlier run's."""
        paths = [self.path / file for file in self.list_files()]
        foreign = [path for path in paths if os.path.lexists(path) and not _is_own_file(path)]
        figures = self.path / FIGURE_DIRECTORY
        if self.case_names and (
            figures.is_symlink() or (figures.exists() and not figures.is_dir())
        ):
            foreign = [figures]
        if foreign:
            names = format_names([str(path.relative_to(self.path)) for path in foreign])
            raise ForeignFileError(
                f"--out {self.path} holds {names}, which gausstwin verify did not write and would "
                "replace; rename it, or choose another directory"
            )

    def prepare_for_run(self) -> None:
        """Create the directory, and remove an earlier index in case this run is interrupted."""
        self.check_ownership()
        for directory in sorted({(self.path / file).parent for file in self.list_files()}):
            directory.mkdir(parents=True, exist_ok=True)
            if not os.access(directory, os.W_OK | os.X_OK):
                raise PermissionError(f"{directory} is not writable; choose another directory")
        for suffix in PAGE_SUFFIXES:
            (self.path / f"index{suffix}").unlink(missing_ok=True)

    @contextmanager
    def stage_files(self) -> Iterator[Path]:
        """Yield a temporary directory, and on success move the run's files from it into `path`."""
        with TemporaryDirectory(prefix=".verify-", dir=self.path) as name:
            staging_directory = Path(name)
            (staging_directory / FIGURE_DIRECTORY).mkdir()
            yield staging_directory
            self.check_ownership()  # again, since a run takes minutes
            for file in self.list_files():
                (staging_directory / file).replace(self.path / file)


def _is_own_file(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    is_own = {".png": _is_own_figure, ".nc": _is_own_draws}.get(path.suffix, _is_own_page)
    try:
        return is_own(path)
    except OSError, ValueError, Image.DecompressionBombError:  # unreadable, or another format
        return False


def _read_page(path: Path) -> str:
    with path.open(encoding="utf-8", errors="replace") as file:
        return file.read(MAX_PAGE_SIZE)


def _is_own_page(path: Path) -> bool:
    text = _read_page(path)
    return PAGE_SIGNATURE in text.splitlines() or bool(UNSIGNED_PAGE_PATTERN.match(text))


def _is_own_figure(path: Path) -> bool:
    with Image.open(path, formats=["PNG"]) as image:
        return image.info.get("Comment") == SIGNATURE or _is_unsigned_figure(image)


def _is_unsigned_figure(image: Image.Image) -> bool:
    return not image.info and image.mode == "P" and image.size in UNSIGNED_FIGURE_SIZES


def _is_own_draws(path: Path) -> bool:
    with xarray.open_datatree(path, engine="h5netcdf") as draws:
        if "comment" in draws.attrs or "posterior" not in draws.children:
            return str(draws.attrs.get("comment")) == SIGNATURE
        return _is_summarised_in_a_page(path, draws.children["posterior"]) or _precedes_its_figure(
            path
        )


def _is_summarised_in_a_page(path: Path, posterior: xarray.DataTree) -> bool:
    """Whether an unsigned page shows the mean and sd of a coordinate of these draws."""
    pages = (page for page in path.parent.glob("*.md") if _is_own_file(page))
    heading = f"diagnostics of <code>{path.stem}</code>"
    section = "".join(_read_page(p).partition(heading)[2].partition("</details>")[0] for p in pages)
    if not section or not {"chain", "draw"} <= set(posterior.sizes):
        return False
    dataset, dims = posterior.to_dataset(), ("chain", "draw")
    means, sds = dataset.mean(dims), dataset.std(dims, ddof=1)
    return any(
        f"| {mean:.5g} | {sd:.4g} |" in section
        for name in means
        for mean, sd in zip(means[name].values.flat, sds[name].values.flat, strict=True)
    )


def _precedes_its_figure(path: Path) -> bool:
    """Whether an unsigned trace figure was saved just after it. A later run may omit its page."""
    figure = path.parent / FIGURE_DIRECTORY / f"{path.stem}{FIGURE_SUFFIXES[-1]}"
    with Image.open(figure, formats=["PNG"]) as image:
        delay = figure.stat().st_mtime - path.stat().st_mtime
        return _is_unsigned_figure(image) and 0 < delay < MAX_PLOTTING_SECONDS
