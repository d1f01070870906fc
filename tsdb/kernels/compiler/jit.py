"""numba's compiler with a disk cache that survives edits, damage and read-only installs.

numba's own cache misses an edit to a callee in another file, fails without a writable folder
beside the source, and trusts whatever it reads. Here each compiled signature is one checksummed
file, named by a hash of everything that shaped it and replaced atomically.
"""

import functools
import os
import pickle
import re
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import llvmlite
import numba
import xxhash
from numba.core import compiler, serialize, types
from numba.core.caching import NullCache
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import CPUDispatcher
from numba.core.runtime import rtsys

from tsdb.errors import NotSupportedError

Kernel = Callable[..., Any]

_IMPORT = re.compile(r"^from (tsdb\.[\w.]+) import", re.MULTILINE)
# Without numba's runtime, compiled code allocates nothing and counts no references.
_OPTIONS = {"nopython": True, "_nrt": False, "no_cfunc_wrapper": True, "error_model": "numpy"}


def kernel(function: Kernel | None = None, **options: Any) -> Any:
    """Compile on first call from Python, without the GIL, and keep the result on disk.

    A kernel's module must import what it uses as `from tsdb.x.y import name`: that is how an edit
    there is known to outdate the kernel. Kernels must not hash text, for which a cached load
    prepares nothing.
    """
    if function is None:
        return functools.partial(kernel, **options)
    dispatcher = _Dispatcher(function, targetoptions={**_OPTIONS, "nogil": True, **options})
    dispatcher._cache = _DiskCache(function)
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


def cache_folder() -> Path:
    if chosen := os.environ.get("TSDB_CACHE_DIR"):
        return Path(chosen)
    if sys.platform == "win32":
        base = os.environ.get("LOCALAPPDATA") or "~/AppData/Local"
    elif sys.platform == "darwin":
        base = "~/Library/Caches"
    else:
        base = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(base).expanduser() / "sqlite-tsdb"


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


class _DiskCache(NullCache):
    """Any failure here only costs a compilation, so none is reported."""

    def __init__(self, function: Any) -> None:
        self._name = function.__name__
        self._source = None
        # Read now, as an upgrade may replace the files before the first call. Kernels that one
        # function makes differ only in their closures, so they are not kept.
        with suppress(OSError):
            if not function.__closure__:
                self._source = (function.__qualname__, _source_hash(function.__module__))

    def load_overload(self, signature: Any, context: Any) -> Any:
        with suppress(Exception):
            stored = self._path(signature, context.codegen()).read_bytes()
            if stored[:16] == xxhash.xxh3_128_digest(stored[16:]):
                # numba's own cache loads the whole compiler and scipy here, doubling start-up time.
                rtsys.initialize(context)
                return compiler.CompileResult._rebuild(context, *pickle.loads(stored[16:]))
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        if not self._source or result.library.has_dynamic_globals:  # Those are this process's addresses.
            return
        with suppress(OSError, RuntimeError):
            path = self._path(signature, result.codegen)
            payload = serialize.dumps(result._reduce())
            path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            with tempfile.TemporaryDirectory(dir=path.parent) as folder:
                draft = Path(folder, path.name)
                draft.write_bytes(xxhash.xxh3_128_digest(payload) + payload)
                draft.replace(path)

    def _path(self, signature: Any, codegen: Any) -> Path:
        checks_bounds = numba.config.BOUNDSCHECK
        tools = (numba.__version__, llvmlite.__version__, sys.version, checks_bounds)
        shape = (self._source, signature, codegen.magic_tuple(), tools)
        return cache_folder() / f"{self._name}-{xxhash.xxh3_128_hexdigest(repr(shape).encode())}"


@functools.cache
def _source_hash(module: str) -> str:
    """A hash of a module's source and that of the tsdb modules beneath it."""
    source = Path(getattr(sys.modules[module], "__file__", None) or "").read_text(encoding="utf-8")
    beneath = "".join(map(_source_hash, _IMPORT.findall(source)))
    return xxhash.xxh3_128_hexdigest((source + beneath).encode())
