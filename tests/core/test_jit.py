"""Compilation works whether or not a cache directory is writable."""

import os
import runpy

import numba
import pytest

KERNELS = """
from gausstwin.core.jit import cfunc, compile_lazily, compile_inline, njit

@compile_inline
def add_one(x):
    return x + 1

@compile_lazily
def call_lazily(x):
    return add_one(x)

@njit(cache=True)
def call_eagerly(x):
    return add_one(x)

@cfunc("float64(float64)", cache=True)
def call_from_c(x):
    return add_one(x)
"""


@pytest.mark.parametrize("writable", [True, False])
def test_functions_compile_and_are_cached_where_possible(writable, tmp_path, monkeypatch):
    source, home = tmp_path / "kernels.py", tmp_path / "home"
    source.write_text(KERNELS)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setenv("HOME", os.fspath(home))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    if not writable:  # root ignores permissions, but cannot create a directory under a file
        home.touch()
        (tmp_path / "__pycache__").touch()

    kernels = runpy.run_path(os.fspath(source))

    assert kernels["call_lazily"](1.0) == 2
    assert kernels["call_eagerly"](2.0) == 3
    assert kernels["call_from_c"].ctypes(3.0) == 4
    assert len(list(tmp_path.rglob("*.nbi"))) == (3 if writable else 0)
