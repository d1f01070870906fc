"""`@kernel`, `@routine` and `@linked`: the three ways in which code is compiled."""

import functools
import gc
import inspect
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numba
from numba.core import types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher

from tsdb.errors import NotSupportedError
from tsdb.kernels.compiler import ahead
from tsdb.kernels.compiler.cache import DiskCache
from tsdb.kernels.compiler.linking import Slot, slots_of
from tsdb.kernels.compiler.memory import type_of_annotation
from tsdb.kernels.compiler.pipeline import ApartCompiler, KernelCompiler, RoutineCompiler
from tsdb.runner import interruptibly, poll_task

Kernel = Callable[..., Any]

# Without numba's runtime, compiled code allocates nothing and counts no references.
_OPTIONS = {"nopython": True, "_nrt": False, "no_cfunc_wrapper": True, "error_model": "numpy"}
# Unless they are given, numba takes `forceinline` and `fastmath` from whichever caller comes first.
_INNER_OPTIONS = {**_OPTIONS, "no_cpython_wrapper": True, "forceinline": False, "fastmath": False}

LINKED: dict[str, "Linked"] = {}
CALLED: list[tuple["Compiled", tuple[Any, ...]]] = []  # Each kernel that Python has called, with its types.

_log = logging.getLogger("tsdb.compiler")


def kernel(function: Kernel | None = None, **options: Any) -> Any:
    """Compile on first call from Python, without the GIL, and keep the result on disk.

    List its arguments in kernels/signatures.py. It must not hash text, for which a load prepares nothing.
    """
    if function is None:
        return functools.partial(kernel, **options)
    return Compiled(function, {**_OPTIONS, "nogil": True, **options})


def routine(function: Kernel | None = None, *, apart: bool = False, **options: Any) -> Any:
    """A part of a kernel. It is optimised and cached inside its callers, and Python cannot call it.

    One kept `apart` is never inlined, so a long loop has the registers to itself and compiles sooner.
    """
    if function is None:
        return functools.partial(routine, apart=apart, **options)
    compiler = ApartCompiler if apart else RoutineCompiler
    return _Routine(function, targetoptions={**_INNER_OPTIONS, **options}, pipeline_class=compiler)


def linked(function: Kernel) -> Any:
    """A large routine that is compiled and cached on its own, once for all kernels and beside them.

    Its annotations, which are those that a struct's fields may have, are its types.
    """
    made = Linked(function)
    LINKED[made.name] = made
    return made.slot.caller(made.signature)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Python's would take a tenth of the time, looking through the compiler's many objects."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class _Dispatcher(CPUDispatcher):
    def get_call_template(self, args: Any, kws: Any) -> Any:
        poll_task()
        # numba would compile the callee again for every constant that it is passed.
        return super().get_call_template(tuple(map(types.unliteral, args)), kws)


class _Routine(_Dispatcher):
    def compile(self, kinds: tuple[Any, ...]) -> Any:
        """Without numba's timers, of which each call to LLVM would tell one for every caller above it."""
        with global_compiler_lock, self._compiling_counter:
            if kinds not in self.overloads:
                self.overloads[kinds] = self._compiler.compile(kinds, None)
        return self.overloads[kinds].entry_point


class Compiled(_Dispatcher):
    """Machine code, which comes from the cache if it can."""

    returns: Any = None  # It is inferred.

    def __init__(self, function: Kernel, options: dict[str, Any]) -> None:
        super().__init__(function, targetoptions=options, pipeline_class=KernelCompiler)
        self.name = f"{function.__module__}.{function.__qualname__}".removeprefix("tsdb.kernels.")
        self.cache = DiskCache(function)

    def _compile_for_args(self, *arguments: Any) -> Any:
        kinds = self.types_of(arguments)
        CALLED.append((self, kinds))
        return interruptibly(functools.partial(self.compile, kinds))

    def types_of(self, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(map(self.typeof_pyval, arguments))

    @global_compiler_lock
    def compile(self, kinds: tuple[Any, ...]) -> Any:
        if numba.config.DISABLE_JIT:
            raise NotSupportedError("tsdb's kernels cannot run as plain Python; unset NUMBA_DISABLE_JIT")
        if kinds not in self.overloads:
            result = self.obtain(kinds)
            for name in slots_of(result):
                LINKED[name].compile(LINKED[name].signature.args)
            self.add_overload(result)  # Only now can any thread call it.
        return self.overloads[kinds].entry_point

    @global_compiler_lock
    def obtain(self, kinds: tuple[Any, ...]) -> Any:
        """Load the code, or wait for another process to compile it, or compile it."""
        if result := self._load(kinds):
            return result
        _log.info("compiling %s", self.name)
        if self.name == ahead.FIRST_SEARCH[0] and self.cache.is_claimed(kinds, self.targetctx):
            for part in (LINKED[name] for name in ahead.FIRST_SEARCH[1:]):  # Better than waiting idle.
                if part.cache.is_wanted(part.signature.args, self.targetctx):
                    part.obtain(part.signature.args)
        with self.cache.claim(kinds, self.targetctx) as is_shared:
            if result := self._load(kinds):
                return result
            if is_shared:
                ahead.start_helpers(self.name)
            with _collector_paused():
                result = self._compiler.compile(kinds, self.returns)
            self.cache.save(kinds, result)
            return result

    def _load(self, kinds: tuple[Any, ...]) -> Any:
        if result := self.cache.load(kinds, self.targetctx):
            self._cache_hits[kinds] += 1
            self.targetctx.insert_user_function(result.entry_point, result.fndesc, [result.library])
        return result


class Linked(Compiled):
    def __init__(self, function: Kernel) -> None:
        super().__init__(function, {**_INNER_OPTIONS, "no_cpython_wrapper": False})  # numba loads by it.
        *kinds, self.returns = map(type_of_annotation, inspect.get_annotations(function).values())
        self.signature, self.slot = self.returns(*kinds), Slot(self.name)

    def add_overload(self, result: Any) -> None:
        self.slot.fill(result)
        self.overloads[tuple(result.signature.args)] = result
