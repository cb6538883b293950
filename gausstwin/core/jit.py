"""Numba's decorators, with a disk cache where one is writable.

`compile_lazily`, `compile_inline` and `intrinsic` import Numba on first use, because that takes
half a second and many calls never need it. `njit` and `cfunc` import it at once, and return Numba's
own objects.
"""

from collections.abc import Callable
from functools import cached_property, update_wrapper
from typing import Any, Protocol, cast

type _Function = Callable[..., Any]


class _Decorator(Protocol):
    def __call__[F: _Function](self, function: F) -> F: ...


class _LazyDispatcher:
    """A function that is decorated when it is first called, or first used in compiled code."""

    def __init__(self, function: _Function, decorator: Callable[[_Function], _Function]) -> None:
        self._function, self._decorator = function, decorator
        update_wrapper(self, function)

    @cached_property
    def _dispatcher(self) -> _Function:
        return self._decorator(self._function)

    @property
    def _numba_type_(self) -> Any:  # Numba's type inference looks up this attribute
        from numba.core.registry import cpu_target

        dispatcher, context = self._dispatcher, cpu_target.typing_context
        context.refresh()
        return context.resolve_value_type(dispatcher)

    def __call__(self, *arguments: Any) -> Any:
        return self._dispatcher(*arguments)


def _apply_decorator(name: str, function: _Function, *arguments: Any, **options: Any) -> Any:
    import numba

    decorator = getattr(numba, name)
    try:
        return decorator(*arguments, **options)(function)
    except RuntimeError:  # Numba found no writable cache directory; any other cause raises again
        return decorator(*arguments, **options | {"cache": False})(function)


def njit(**options: Any) -> _Decorator:
    """Return `numba.njit(**options)`, ignoring `cache=True` if no directory is writable."""
    return cast(_Decorator, lambda function: _apply_decorator("njit", function, **options))


def cfunc(signature: Any, **options: Any) -> Callable[[_Function], Any]:
    """Return `numba.cfunc(signature, **options)`, ignoring `cache=True` as `njit` does."""
    return lambda function: _apply_decorator("cfunc", function, signature, **options)


def compile_lazily[F: _Function](function: F) -> F:
    """Compile lazily, with a cache, IEEE division and no reordering of sums."""
    return cast(F, _LazyDispatcher(function, njit(cache=True, nogil=True, error_model="numpy")))


def compile_inline[F: _Function](function: F) -> F:
    """Compile lazily, inlined into each compiled caller."""
    return cast(F, _LazyDispatcher(function, njit(forceinline=True, error_model="numpy")))


def intrinsic(function: _Function) -> Any:
    """Apply `numba.extending.intrinsic` lazily, to a function that emits LLVM instructions."""

    def decorate(function: _Function) -> Any:
        from numba import extending

        return extending.intrinsic(function)

    return _LazyDispatcher(function, decorate)
