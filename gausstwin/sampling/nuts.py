"""nutpie's NUTS on a tape, through C callbacks that are compiled once for all models."""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from functools import cache
from typing import Any

import numba
import numpy as np
import nutpie
from numba import types
from nutpie.compiled_pyfunc import from_pyfunc

from gausstwin.autodiff.evaluator import (
    EvaluatorState,
    RegisterMap,
    compute_gradient,
    evaluate_log_density,
)
from gausstwin.autodiff.factorisation import FactorisationAdjoints, FactorisationWorkspace
from gausstwin.autodiff.instructions import TapeArrays
from gausstwin.core.arrays import Array, Indices
from gausstwin.core.errors import UnsupportedError
from gausstwin.core.jit import cfunc
from gausstwin.sampling.initial_points import generate_jittered_points
from gausstwin.sampling.log_density import TapeLogDensity
from gausstwin.sampling.multimodal import MultimodalLogDensity
from gausstwin.sampling.workers import ChainResult, WorkerPool

type Target = TapeLogDensity | MultimodalLogDensity
type InitialPointFunction = Callable[[int], Array]  # from a seed

BATCH_COST = 0.1  # seconds of drawing variables between two checks for Ctrl-C
_supports_c_callbacks: bool | None = None  # unknown until the first run


def run_chains(
    targets: Sequence[Target],
    starts: Sequence[Array],
    draw_count: int,
    indices: Indices,
    workers: WorkerPool,
    rng: np.random.Generator,
    **options: Any,
) -> list[ChainResult]:
    """Run a chain on each target, from near its start. If that has no z, x is drawn later."""
    global _supports_c_callbacks
    if _supports_c_callbacks is None and isinstance(targets[0], TapeLogDensity):
        _supports_c_callbacks = _probe_c_callbacks(targets[0].copy(), starts[0])

    def run_chain(job: tuple[Target, Array, np.random.Generator]) -> ChainResult:
        target, start, own_rng = job[0].copy(), job[1], job[2]
        is_tape = isinstance(target, TapeLogDensity)
        build_model = _build_c_model if is_tape and _supports_c_callbacks else _build_python_model
        model = build_model(target, len(start), _make_initial_point_function(target, start))
        trace = _run_nutpie(model, draw_count, workers, int(own_rng.integers(2**62)), options)
        values = []
        for points in np.array_split(
            trace.posterior["point"].values[0], 1 + int(draw_count * target.cost / BATCH_COST)
        ):
            workers.raise_if_cancelled()
            if isinstance(target, TapeLogDensity) and len(start) > target.hyperparameter_count:
                values.append(target.compute_variables(points, indices)[1])
            else:
                values.append(target.draw_variables(points, own_rng, indices)[1])
        statistics = {
            name: x.values[0] for name, x in trace.sample_stats.data_vars.items() if x.ndim == 2
        }
        return ChainResult(np.concatenate(values), statistics)

    return workers.map(run_chain, zip(targets, starts, rng.spawn(len(targets)), strict=True))


def _make_initial_point_function(target: Target, start: Array) -> InitialPointFunction:
    def choose_initial_point(seed: int) -> Array:
        points = generate_jittered_points(start, np.random.default_rng(seed))
        with np.errstate(all="ignore"):
            return next(
                (x for x in points if target.compute_gradients(x[None])[0] > -np.inf), start
            )

    return choose_initial_point


def _run_nutpie(model: Any, draw_count: int, workers: WorkerPool, seed: int, options: Any) -> Any:
    with workers.show_progress("Sampling a chain", draw_count + options["tune"]) as progress:
        sampler = nutpie.sample(
            model,
            draws=draw_count,
            chains=1,
            seed=seed,
            save_warmup=False,
            blocking=False,
            progress_bar=False,
            progress_callback=lambda chains: progress.set_completed(chains[0].finished_draws),
            **options,
        )
        while not workers.cancelled.is_set():
            try:
                return sampler.wait(timeout=0.1)
            except TimeoutError:
                continue
            except KeyboardInterrupt:
                raise
            except BaseException as error:  # a Rust panic is no Exception
                raise UnsupportedError(f"nutpie failed on the whitened model ({error})") from error
        sampler.cancel()
    raise CancelledError


def _build_python_model(target: Any, size: int, initial_point: InitialPointFunction) -> Any:
    """Through nutpie's public interface, which costs a Python call for each gradient."""

    def compute_log_density(point: Array) -> tuple[float, Array]:
        with np.errstate(all="ignore"):
            log_densities, gradients, *_ = target.compute_gradients(point[None])
        return float(log_densities[0]) if np.isfinite(gradients).all() else -np.inf, gradients[0]

    return from_pyfunc(
        size,
        lambda: compute_log_density,
        lambda *_: lambda point: {"point": point.copy()},
        [np.dtype(float)],
        [(size,)],
        ["point"],
        make_initial_point_fn=initial_point,
    )


def _build_c_model(target: Any, size: int, initial_point: InitialPointFunction) -> Any:
    """Through the constructor of nutpie's PyMC models, which is not public."""
    from nutpie.compile_pymc import CompiledPyMCModel

    arrays = list(_iterate_arrays(target.state))
    sizes = np.array([len(x) for x in arrays], np.intp)
    return CompiledPyMCModel(
        dims={},
        compiled_logp_func=_compile_callbacks()[0],
        compiled_expand_func=_compile_callbacks()[1],
        initial_point_func=initial_point,
        user_data=np.array([x.ctypes.data for x in (sizes, *arrays)], np.uintp),
        n_expanded=size,
        shape_info=(["point"], [slice(size)], [(size,)]),
        _n_dim=size,
        _shapes={"point": (size,)},
        _coords={},
        shared_data={},
        shared_var_keys={},
        logp_func=(sizes, arrays),  # keeps their memory alive
        expand_func=None,
    )


def _probe_c_callbacks(target: TapeLogDensity, start: Array) -> bool:
    """Whether the C callbacks give our gradient, and nutpie stores the density of its draws."""
    try:
        initial_point = _make_initial_point_function(target, start)
        model, point, value = (
            _build_c_model(target, len(start), initial_point),
            initial_point(0),
            np.empty(1),
        )
        gradient, callback = (
            np.empty(len(start)),
            ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_uint64, *[ctypes.c_void_p] * 4),
        )
        callback(model.compiled_logp_func.address)(
            len(start), *(x.ctypes.data for x in (point, gradient, value, model.user_data))
        )
        if not np.allclose(
            np.append(value, gradient), np.append(*target.compute_gradients(point[None])[:2])
        ):
            return False
        trace = _run_nutpie(model, 1, WorkerPool(1, False), 0, {"tune": 1, "maxdepth": 1})
        expected = target.compute_log_density(trace.posterior["point"].values[0])
        return bool(np.allclose(trace.sample_stats["logp"].values[0], expected))
    except Exception:
        return False


def _iterate_arrays(part: Any) -> Iterator[Any]:
    if isinstance(part, tuple):
        for each in part:
            yield from _iterate_arrays(each)
    else:
        yield part


@cache
def _compile_callbacks() -> tuple[Any, Any]:
    floats, addresses = types.CPointer(types.float64), types.CPointer(types.voidptr)
    return (
        cfunc(types.int64(types.uint64, floats, floats, floats, addresses), cache=True)(
            _evaluate_point
        ),
        cfunc(types.int64(types.uint64, types.uint64, floats, floats, addresses), cache=True)(
            _store_point
        ),
    )


def _evaluate_point(size: int, point: Any, gradient: Any, value: Any, addresses: Any) -> int:
    """nutpie's protocol: 0 is success, and a positive code rejects the point."""
    sizes = numba.carray(addresses[0], _ARRAY_COUNT, np.intp)

    def u(i: int) -> Any:
        return numba.carray(addresses[i + 1], sizes[i], np.uint32)

    def f(i: int) -> Any:
        return numba.carray(addresses[i + 1], sizes[i], np.float64)

    state = EvaluatorState(
        TapeArrays(u(0), u(1), u(2), u(3), f(4), f(5), f(6)),
        RegisterMap(
            u(7), u(8), u(9), u(10), u(11), u(12), u(13), u(14), u(15), u(16), u(17), u(18)
        ),
        FactorisationWorkspace(
            u(19), u(20), u(21), u(22), u(23), u(24), f(25), f(26), f(27), f(28), f(29)
        ),
        FactorisationAdjoints(f(30), f(31), f(32), f(33), f(34)),
        f(35),
        f(36),
        f(37),
    )
    value[0] = total = evaluate_log_density(state, numba.carray(point, size), np.bool_(True))
    compute_gradient(state, numba.carray(gradient, size))
    for i in range(size):
        total += gradient[i]
    return 0 if np.isfinite(total) else 3


_ARRAY_COUNT = 38


def _store_point(size: int, _size: int, point: Any, stored: Any, _addresses: Any) -> int:
    for i in range(size):
        stored[i] = point[i]
    return 0
