"""numba's compiler, cut down to the steps that kernels need and made to take each step once.

Kernels count no references, and use no closures, `with`, generators or array expressions. So the passes for
those are left out. Routines stop at LLVM's intermediate code, which is optimised only inside a kernel.
"""

import dis
from collections.abc import Callable
from typing import Any, ClassVar

from llvmlite import binding
from numba import types
from numba.core import cgutils, compiler, lowering, typed_passes, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_machinery import PassManager, register_pass


class _Lower(lowering.Lower):
    """Keeps nothing for a debugger, and does not fetch a variable's old value to release it."""

    def alloca_lltype(self, name: str, lltype: Any, datamodel: Any = None) -> Any:
        return cgutils.alloca_once(self.builder, lltype, name=name)

    def storevar(self, value: Any, name: str, argidx: int | None = None) -> None:
        self._alloca_var(name, self.typeof(name))
        if name in self._singly_assigned_vars and not self._disable_sroa_like_opt:
            self._blk_local_varmap[name] = value
        else:
            self.builder.store(value, self.getvar(name))


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(typed_passes.NativeLowering):
    _name = "tsdb_lowering"
    lowering_class = _Lower


class _Typing:
    """numba's typing context, remembering its answers. It tries dozens of overloads for each `+`."""

    known: ClassVar[dict[Any, Any]] = {}

    def __init__(self, context: Any) -> None:
        self._context = context

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def resolve_function_type(self, function: Any, arguments: Any, keywords: Any) -> Any:
        if keywords or not isinstance(function, types.Function):
            return self._context.resolve_function_type(function, arguments, keywords)
        if (key := (function, *arguments)) not in self.known:
            self.known[key] = self._context.resolve_function_type(function, arguments, keywords)
        return self.known[key]


_PASSES = (
    untyped_passes.TranslateByteCode,
    untyped_passes.FixupArgs,
    untyped_passes.IRProcessing,
    untyped_passes.DeadBranchPrune,
    untyped_passes.GenericRewrites,
    untyped_passes.ReconstructSSA,
    typed_passes.NopythonTypeInference,
    typed_passes.PreLowerStripPhis,
    _Lowering,
    typed_passes.NoPythonBackend,
)


class _Passes(PassManager):
    def _runPass(self, _: int, step: Any, state: Any) -> None:
        step.analysis = self._analysis
        step.run_pass(state)  # numba would time it, announce it, and analyse the whole function again.


class _Code(JITCodeLibrary):
    attributes: tuple[str, ...] = ()

    def __init__(self, codegen: Any, function: Callable[..., Any]) -> None:
        super().__init__(codegen, function.__qualname__)
        self._has_loops = any("BACKWARD" in step.opname for step in dis.get_instructions(function))

    def add_ir_module(self, module: Any) -> None:
        for function in module.functions:
            if function.blocks:
                function.attributes.update(self.attributes)
        super().add_ir_module(module)

    def _optimize_functions(self, module: Any) -> None:
        """Only loops gain by a round before the whole kernel's: exact DTW is a third quicker for it."""
        module.data_layout = self._codegen._data_layout
        for function in module.functions if self._has_loops else ():
            if not function.is_declaration and "cpython" not in function.name:  # That is the wrapper.
                passes, builder = self._codegen._function_pass_manager()
                passes.run(function, builder)


class _RoutineCode(_Code):
    """Holds one routine and only names those that it calls."""

    def finalize(self) -> None:
        for function in self._final_module.functions:  # numba would do this to a copy.
            if not function.is_declaration and function.linkage == binding.Linkage.external:
                function.linkage = "linkonce_odr"
        self._shared_module, self._finalized = self._final_module, True


class _KernelCode(_Code):
    _linking_libraries: list[Any]

    def finalize(self) -> None:
        self._linking_libraries = _callers_first(self._linking_libraries)
        super().finalize()

    def _optimize_final_module(self) -> None:
        """Without numba's first round, which only prepares for pruning reference counts."""
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


def _callers_first(libraries: list[Any]) -> list[Any]:
    """These and all that they call. The linker takes only functions that something already refers to."""
    order: dict[Any, None] = {}

    def visit(library: Any) -> None:
        if library not in order:
            for callee in library._linking_libraries if isinstance(library, _RoutineCode) else ():
                visit(callee)
            order[library] = None

    for library in libraries:
        visit(library)
    return list(reversed(order))


class _Compiler(compiler.CompilerBase):
    def define_pipelines(self) -> list[PassManager]:
        self.state.typingctx = _Typing(self.state.typingctx)
        passes = _Passes("nopython")
        for step in _PASSES:
            passes.add_pass(step)
        passes.finalize()
        return [passes]


class KernelCompiler(_Compiler):
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        self.state.library = _KernelCode(self.state.targetctx.codegen(), function)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


class RoutineCompiler(_Compiler):
    attributes: tuple[str, ...] = ()

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        def refuse(*_: object) -> None:
            raise TypeError(f"only kernels can call {function.__name__}")

        context = self.state.targetctx
        self.state.library = _RoutineCode(context.codegen(), function)
        self.state.library.attributes = self.attributes
        self.state.flags.no_compile = True
        result = super().compile_extra(function)
        context.insert_user_function(refuse, result.fndesc, [result.library])
        return result._replace(entry_point=refuse)


class ApartCompiler(RoutineCompiler):
    attributes = ("noinline",)
