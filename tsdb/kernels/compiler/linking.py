"""Calls from one piece of machine code to another, which may be compiled later or by another process.

They go through a *slot*, a word that the caller knows by name and that is filled before the caller can run.
"""

import ctypes
from collections.abc import Iterator
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.extending import intrinsic

_PREFIX = "tsdb.slot."


class Slot:
    def __init__(self, name: str) -> None:
        self._symbol, self._word = _PREFIX + name, ctypes.c_void_p()
        binding.add_symbol(self._symbol, ctypes.addressof(self._word))

    def fill(self, result: Any) -> None:
        self._word.value = result.library.get_pointer_to_function(result.fndesc.llvm_func_name)

    def caller(self, signature: Any) -> Any:
        """What kernels call, with positional arguments."""

        def emit(context: Any, builder: Any, given: Any, values: Any) -> Any:
            convention, returns, kinds = context.call_conv, signature.return_type, signature.args
            function = convention.get_function_type(returns, kinds).as_pointer()
            word = builder.module.globals.get(self._symbol)
            word = word or ir.GlobalVariable(builder.module, function, self._symbol)
            arguments = [
                context.cast(builder, builder.extract_value(values[0], at), given.args[0][at], kind)
                for at, kind in enumerate(kinds)
            ]
            status, result = convention.call_function(builder, builder.load(word), returns, kinds, arguments)
            with builder.if_then(status.is_error, likely=False):
                convention.return_status_propagate(builder, status)
            return result

        def call(_: Any, *arguments: Any) -> Any:
            fits = len(arguments) == len(signature.args)
            return (signature.return_type(types.StarArgTuple.from_types(arguments)), emit) if fits else None

        return intrinsic(call)


def slots_of(result: Any) -> Iterator[str]:
    """The names of those through which compiled code calls."""
    for variable in result.library._get_module_for_linking().global_variables:
        if variable.name.startswith(_PREFIX):
            yield variable.name.removeprefix(_PREFIX)
