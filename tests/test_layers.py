"""Imports run one way and form no cycle, and the closed forms do not load PyMC."""

import ast
import subprocess
import sys
from functools import cache
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
LAYERS = [
    "core",
    "linalg",
    "inputs",
    "kernels",
    "arguments",
    "default_priors",
    "formula",
    "estimation",
    "gaussian_process",
    "additive",
    "results",
    "analytic",
    "distributions",
    "transforms",
    "graph",
    "autodiff",
    "sampling",
    "checks",
    "claims",
    "models",
    "catalogue",
    "report",
    "cli",
]
# These packages may be imported only from the given layer onwards.
FIRST_IMPORTING_LAYER = {
    "pymc": "distributions",
    "pytensor": "distributions",
    "gausstwin": "catalogue",  # the top-level namespace, which exposes every entry point
}


@cache
def read_sources():
    """Return each module's source by its installed name."""
    sources = {}
    for directory in ("gausstwin", "analytic", "models"):
        prefix = () if directory == "gausstwin" else ("gausstwin",)
        for path in (ROOT / directory).rglob("*.py"):
            name = ".".join(prefix + path.relative_to(ROOT).with_suffix("").parts)
            sources[name.removesuffix(".__init__")] = path.read_text(encoding="utf-8")
    return sources


def find_imports(node, module_names, *, include_type_checking):
    """Yield the modules imported anywhere under `node`, including inside functions."""
    children = ast.iter_child_nodes(node)
    match node:
        case ast.Import(names=aliases):
            yield from (alias.name for alias in aliases)
        case ast.ImportFrom(module=module, names=aliases, level=level):
            assert level == 0, "relative imports would bypass these checks"
            for alias in aliases:
                submodule = f"{module}.{alias.name}"
                yield submodule if submodule in module_names else module
        case ast.If(test=ast.Name("TYPE_CHECKING")) if not include_type_checking:
            children = node.orelse
    for child in children:
        yield from find_imports(child, module_names, include_type_checking=include_type_checking)


def build_import_graph(sources, *, include_type_checking):
    return {
        name: {
            *find_imports(ast.parse(source), sources, include_type_checking=include_type_checking)
        }
        for name, source in sources.items()
    }


def get_layer_index(module):
    """Return the index in `LAYERS`; a module that belongs to no layer raises a ValueError."""
    return LAYERS.index(module.split(".")[1])


def get_first_importing_index(module):
    if module.startswith("gausstwin."):
        return get_layer_index(module)
    return LAYERS.index(FIRST_IMPORTING_LAYER.get(module.split(".")[0], LAYERS[0]))


def find_layer_violations(sources):
    graph = build_import_graph(sources, include_type_checking=True)
    return [
        (module, imported)
        for module, imports in graph.items()
        for imported in imports
        if module != "gausstwin" and get_layer_index(module) < get_first_importing_index(imported)
    ]


def check_no_cycle(sources):
    """Raise a CycleError for a cycle at run time. Annotations may refer back within a layer."""
    TopologicalSorter(build_import_graph(sources, include_type_checking=False)).prepare()


def test_each_layer_imports_only_lower_layers():
    sources = read_sources()
    assert {name.split(".")[1] for name in sources if name != "gausstwin"} == set(LAYERS)
    assert find_layer_violations(sources) == []


def test_modules_form_no_import_cycle():
    check_no_cycle(read_sources())


@pytest.mark.parametrize(
    ("source", "imported"),
    [
        ("from gausstwin import analytic", "gausstwin.analytic"),
        ("def f():\n    import gausstwin.graph.model", "gausstwin.graph.model"),
        ("if TYPE_CHECKING:\n    from gausstwin.checks import check", "gausstwin.checks"),
        ("import gausstwin as gt", "gausstwin"),
        ("from gausstwin import sample", "gausstwin"),
        ("import pytensor.tensor as pt", "pytensor.tensor"),
    ],
)
def test_an_upward_import_is_detected(source, imported):
    sources = {"gausstwin.analytic": "", "gausstwin.results.a": source}
    assert find_layer_violations(sources) == [("gausstwin.results.a", imported)]


@pytest.mark.parametrize(
    "source",
    [
        "from gausstwin.core.a import f",
        "from gausstwin.core import a",
        "class C:\n    def f(self):\n        import gausstwin.core.a",
    ],
)
def test_an_import_cycle_is_detected(source):
    sources = {"gausstwin.core.a": "import gausstwin.core.b", "gausstwin.core.b": source}
    with pytest.raises(CycleError):
        check_no_cycle(sources)


@pytest.mark.parametrize(
    "code",
    [
        "from gausstwin import analytic; analytic.smooth([0, 1, 0], noise_sd=1, precision=1).sd",
        "from gausstwin.cli import main\n"
        "sys.argv = ['gausstwin', '--help']\n"
        "with contextlib.suppress(SystemExit): main()",
    ],
    ids=["analytic", "help"],
)
def test_pymc_is_not_loaded(code, tmp_path):
    report = "print('loaded:', *{'pymc', 'pytensor', 'arviz', 'matplotlib'} & set(sys.modules))"
    script = f"import contextlib, sys\n{code}\n{report}"
    process = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, cwd=tmp_path
    )
    assert process.stdout.endswith("loaded:\n"), process.stdout + process.stderr
