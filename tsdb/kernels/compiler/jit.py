"""`@kernel` and `@routine`: numba's compiler, made to compile each piece of code once."""

import functools
from collections.abc import Callable
from typing import Any

import numba
from numba.core import compiler, types
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import CPUDispatcher

from tsdb.errors import NotSupportedError
from tsdb.kernels.compiler.cache import DiskCache

Kernel = Callable[..., Any]

# Without numba's runtime, compiled code allocates nothing and counts no references.
_OPTIONS = {"nopython": True, "_nrt": False, "no_cfunc_wrapper": True, "error_model": "numpy"}


def kernel(function: Kernel | None = None, **options: Any) -> Any:
    """Compile on first call from Python, without the GIL, and keep the result on disk.

    Kernels must not hash text, for which a cached load prepares nothing.
    """
    if function is None:
        return functools.partial(kernel, **options)
    dispatcher = _Dispatcher(function, targetoptions={**_OPTIONS, "nogil": True, **options})
    dispatcher._cache = DiskCache(function)
    return dispatcher


def routine(function: Kernel | None = None, *, apart: bool = False, **options: Any) -> Any:
    """A part of a kernel. It is optimised and cached inside its callers, and Python cannot call it.

    One kept `apart` is never inlined, so a long loop has the registers to itself and compiles sooner.
    """
    if function is None:
        return functools.partial(routine, apart=apart, **options)
    # Unless they are given, numba takes `forceinline` and `fastmath` from whichever caller comes first.
    options = {**_OPTIONS, "no_cpython_wrapper": True, "forceinline": False, "fastmath": False, **options}
    return _Routine(
        function, targetoptions=options, pipeline_class=_ApartCompiler if apart else _RoutineCompiler
    )


class _Dispatcher(CPUDispatcher):
    def compile(self, signature: Any) -> Any:
        if numba.config.DISABLE_JIT:
            raise NotSupportedError("tsdb's kernels cannot run as plain Python; unset NUMBA_DISABLE_JIT")
        return super().compile(signature)

    def get_call_template(self, args: Any, kws: Any) -> Any:
        # numba would compile the callee again for every constant that it is passed.
        return super().get_call_template(tuple(map(types.unliteral, args)), kws)


class _Routine(_Dispatcher):
    def add_overload(self, result: Any) -> None:
        self.overloads[tuple(result.signature.args)] = result


class _RoutineCompiler(compiler.Compiler):
    """Stops at LLVM's intermediate code.

    numba would optimise a routine and make machine code of it, then do both again in each caller,
    and in each of theirs. That was most of the time that a kernel took to compile.
    """

    attributes: tuple[str, ...] = ()

    def compile_extra(self, function: Kernel) -> Any:
        def refuse(*_: object) -> None:
            raise TypeError(f"only kernels can call {function.__name__}")

        context = self.state.targetctx
        self.state.library = _IntermediateCode(context.codegen(), function.__qualname__)
        self.state.library.attributes = self.attributes
        self.state.flags.no_compile = True
        result = super().compile_extra(function)
        context.insert_user_function(refuse, result.fndesc, [result.library])
        return result._replace(entry_point=refuse)


class _ApartCompiler(_RoutineCompiler):
    attributes = ("noinline",)


class _IntermediateCode(JITCodeLibrary):
    def add_ir_module(self, module: Any) -> None:
        for function in module.functions:
            if function.blocks:
                function.attributes.update(self.attributes)
        super().add_ir_module(module)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True
