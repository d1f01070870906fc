"""Small functions for a C library to call, which never take the GIL and need no numba.

numba takes a third of a second to load, and seconds to compile. Here a Python function runs once, on `Word`s,
and what it does to them becomes machine code. So its branches are `with program.when(...)`, and it returns by
`program.give(...)`. Every value, an address included, is a signed 64-bit word.
"""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from llvmlite import binding, ir

_WORD = ir.IntType(64)
_WORD_BYTES = 8

Function = Callable[..., "Word"]


class Word:
    """A value that is known only when the code runs. A comparison gives 0 or 1."""

    def __init__(self, builder: Any, value: Any) -> None:
        self._builder = builder
        self.value = builder.sext(value, _WORD)

    def __add__(self, other: "Word | int") -> "Word":
        return Word(self._builder, self._builder.add(self.value, _value(other)))

    def __mul__(self, other: "Word | int") -> "Word":
        return Word(self._builder, self._builder.mul(self.value, _value(other)))

    def __and__(self, other: "Word | int") -> "Word":
        return Word(self._builder, self._builder.and_(self.value, _value(other)))

    def __or__(self, other: "Word | int") -> "Word":
        return Word(self._builder, self._builder.or_(self.value, _value(other)))

    def __eq__(self, other: Any) -> "Word":  # type: ignore[override]
        return self._compare("==", other)

    def __ne__(self, other: Any) -> "Word":  # type: ignore[override]
        return self._compare("!=", other)

    def __lt__(self, other: "Word | int") -> "Word":
        return self._compare("<", other)

    def __ge__(self, other: "Word | int") -> "Word":
        return self._compare(">=", other)

    def __bool__(self) -> bool:
        raise TypeError("a Word has no value yet: branch with Program.when, and join with & and |")

    def _compare(self, operator: str, other: "Word | int") -> "Word":
        truth = self._builder.icmp_signed(operator, self.value, _value(other))
        return Word(self._builder, self._builder.zext(truth, _WORD))


class Record:
    """The integer fields of a ctypes structure at an address, to read and assign."""

    address: Word
    _builder: Any
    _structure: type[ctypes.Structure]

    def __init__(self, builder: Any, structure: type[ctypes.Structure], address: Word) -> None:
        vars(self).update(_builder=builder, _structure=structure, address=address)

    def __getattr__(self, name: str) -> Word:
        pointer, _ = self._field(name)
        return Word(self._builder, self._builder.load(pointer))

    def __setattr__(self, name: str, word: Word | int) -> None:
        pointer, kind = self._field(name)
        self._builder.store(self._builder.trunc(_value(word), kind), pointer)

    def _field(self, name: str) -> tuple[Any, Any]:
        field = getattr(self._structure, name)
        kind = ir.IntType(8 * field.size)
        return self._builder.inttoptr((self.address + field.offset).value, kind.as_pointer()), kind


class Program:
    """Functions, each defined before its callers. Their code lasts as long as this does."""

    def __init__(self) -> None:
        self._module = ir.Module()
        self._builder: Any = None

    def imported(self, address: int, *, fixed: int | None = None) -> Function:
        """A C function that returns an `int`. If it is variadic, `fixed` counts its other arguments."""

        def call(*words: Word | int) -> Word:
            kind = ir.FunctionType(_integer(ctypes.c_int), [_WORD] * len(words[:fixed]), fixed is not None)
            function = self._builder.inttoptr(_value(address), kind.as_pointer())
            return Word(self._builder, self._builder.call(function, list(map(_value, words))))

        return call

    def function(self, *parameters: type) -> Callable[[Callable[..., None]], Function]:
        """Define a function of these ctypes. It gives 0 unless it says otherwise."""

        def define(body: Callable[..., None]) -> Function:
            kinds = list(map(_integer, parameters))
            function = ir.Function(self._module, ir.FunctionType(_WORD, kinds), body.__name__)
            self._builder = ir.IRBuilder(function.append_basic_block())
            body(*(Word(self._builder, argument) for argument in function.args))
            if not self._builder.block.is_terminated:
                self.give(0)

            def call(*words: Word | int) -> Word:
                arguments = [self._builder.trunc(_value(word), kind) for word, kind in zip(words, kinds)]
                return Word(self._builder, self._builder.call(function, arguments))

            return call

        return define

    def give(self, result: Word | int) -> None:
        self._builder.ret(_value(result))

    def when(self, condition: Word) -> AbstractContextManager[object]:
        return self._builder.if_then(self._builder.icmp_signed("!=", condition.value, _value(0)))

    @contextmanager
    def each(self, count: Word) -> Iterator[Word]:
        """Run the block for 0, 1 and so on below `count`."""
        builder, before = self._builder, self._builder.block
        test, body, after = (builder.append_basic_block() for _ in range(3))
        builder.branch(test)
        builder.position_at_end(test)
        index = builder.phi(_WORD)
        index.add_incoming(_value(0), before)
        builder.cbranch(builder.icmp_signed("<", index, count.value), body, after)
        builder.position_at_end(body)
        yield Word(builder, index)
        index.add_incoming(builder.add(index, _value(1)), builder.block)
        builder.branch(test)
        builder.position_at_end(after)

    def record(self, structure: type[ctypes.Structure], address: Word | int) -> Record:
        return Record(self._builder, structure, Word(self._builder, _value(address)))

    def local(self, structure: type[ctypes.Structure]) -> Record:
        """A record of zeros on the stack, until the function returns."""
        words = ir.ArrayType(_WORD, -(-ctypes.sizeof(structure) // _WORD_BYTES))
        pointer = self._builder.alloca(words)
        self._builder.store(ir.Constant(words, None), pointer)
        return self.record(structure, Word(self._builder, self._builder.ptrtoint(pointer, _WORD)))

    def compile(self) -> Callable[[str], int]:
        """Returns what gives each function's address, by its name."""
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        module = binding.parse_assembly(str(self._module))
        module.verify()
        target = binding.Target.from_triple(binding.get_process_triple())
        self._engine = binding.create_mcjit_compiler(module, target.create_target_machine(opt=0, jit=True))
        self._engine.finalize_object()
        return self._engine.get_function_address


def _integer(ctype: type) -> Any:
    return ir.IntType(8 * ctypes.sizeof(ctype))


def _value(word: Word | int) -> Any:
    return word.value if isinstance(word, Word) else ir.Constant(_WORD, word)
