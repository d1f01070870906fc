"""Pointers, structs, atomics and calls back to Python, for kernels that share memory with it.

A search keeps its state in structs that Python fills and owns, so its kernels allocate nothing,
count no references and can be unwound by an exception at any callback.
"""

import ctypes
import math
import operator
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.datamodel import models
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    infer_getattr,
    intrinsic,
    lower_builtin,
    lower_getattr_generic,
    lower_setattr_generic,
    register_model,
    type_callable,
)
from numpy.typing import DTypeLike, NDArray

from tsdb.kernels.compiler.vectors import Typed, call_llvm, first_item

# Pointers, as the types of struct fields.
Bytes = Annotated[Any, "uint8"]
Shorts = Annotated[Any, "uint16"]
Masks = Annotated[Any, "uint32"]
Ints = Annotated[Any, "int64"]
Singles = Annotated[Any, "float32"]
Doubles = Annotated[Any, "float64"]

CACHE_LINE = 64
_INT, _WORD = ir.IntType(32), ir.IntType(64)
_SCALARS = {int: types.int64, float: types.float64}


class Struct(ctypes.Structure):
    """Named 8-byte fields: int, float, pointers, and pointers to other structs.

    In a kernel a struct is a pointer, and `struct[i]` is the i-th of an array of them.
    """

    kind: Any

    def __getitem__(self, index: int) -> Any:
        raise TypeError("only kernels can index a struct")

    @property
    def address(self) -> int:
        return ctypes.addressof(self)

    def point(self, **targets: "NDArray[Any] | Struct") -> None:
        """Aim pointer fields at arrays or structs, and keep those alive."""
        for name, target in targets.items():
            setattr(self, name, target.address if isinstance(target, Struct) else address_of(target))
        vars(self).setdefault("targets", {}).update(targets)

    def target(self, name: str) -> Any:
        return vars(self)["targets"][name]

    def allocate(self, **counts: int) -> None:
        """Give pointer fields zeroed room for so many items each, aligned to cache lines."""
        dtypes = {name: np.dtype(self.kind.fields[name].dtype.name) for name in counts}
        lines = [count * dtypes[name].itemsize // CACHE_LINE + 1 for name, count in counts.items()]
        arena, start = aligned_zeros((sum(lines) * CACHE_LINE,), np.uint8), 0
        for (name, count), size in zip(counts.items(), lines):
            self.point(**{name: np.ndarray(count, dtypes[name], arena, start)})
            start += size * CACHE_LINE


AnyStruct = TypeVar("AnyStruct", bound=type[Struct])


def address_of(array: NDArray[Any]) -> int:
    return array.ctypes.data


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> NDArray[Any]:
    """An array that starts on a cache line. A vector that straddles two costs two loads."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + CACHE_LINE, np.uint8)
    start = -address_of(memory) % CACHE_LINE
    return memory[start : start + size].view(dtype).reshape(shape)


def struct(cls: AnyStruct) -> AnyStruct:
    """Turn the annotations of a `Struct` subclass into its fields."""
    fields = {name: _field_type(annotation) for name, annotation in cls.__annotations__.items()}
    cls._fields_ = [(n, ctypes.c_double if t == types.float64 else ctypes.c_int64) for n, t in fields.items()]
    cls.kind = StructType(f"{cls.__module__}.{cls.__name__}", fields)
    return cls


def _field_type(annotation: Any) -> Any:
    if hasattr(annotation, "__metadata__"):
        return types.CPointer(getattr(types, annotation.__metadata__[0]))
    return _SCALARS.get(annotation) or annotation.kind


class StructType(types.Type):
    def __init__(self, name: str, fields: dict[str, Any]) -> None:
        self.fields = fields
        super().__init__(name)


@register_model(StructType)
class _StructModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: StructType) -> None:
        super().__init__(manager, kind, _WORD.as_pointer())


@infer_getattr
class _StructFields(AttributeTemplate):
    key = StructType

    def generic_resolve(self, kind: StructType, name: str) -> Any:
        return kind.fields.get(name)


def _field(context: Any, builder: Any, kind: StructType, value: Any, name: str) -> Any:
    word = builder.gep(value, [_WORD(list(kind.fields).index(name))])
    return builder.bitcast(word, context.get_value_type(kind.fields[name]).as_pointer())


@lower_getattr_generic(StructType)
def _get_field(context: Any, builder: Any, kind: StructType, value: Any, name: str) -> Any:
    return builder.load(_field(context, builder, kind, value, name))


@lower_setattr_generic(StructType)
def _set_field(context: Any, builder: Any, signature: Any, values: Any, name: str) -> None:
    kind, given = signature.args
    value = context.cast(builder, values[1], given, kind.fields[name])
    builder.store(value, _field(context, builder, kind, values[0], name))


@type_callable(operator.getitem)
def _type_element(_: Any) -> Callable[[Any, Any], Any]:
    return lambda array, index: array if isinstance(array, StructType) else None


@lower_builtin(operator.getitem, StructType, types.Integer)
def _element(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    index = context.cast(builder, values[1], signature.args[1], types.intp)
    return builder.gep(values[0], [builder.mul(index, _WORD(len(signature.args[0].fields)))])


def struct_at(cls: type[Struct]) -> Any:
    """A kernel function that takes an address and gives the `cls` there."""

    def cast(_: Any, address: Any) -> Typed:
        return cls.kind(types.intp), lambda _, builder, __, values: builder.inttoptr(
            values[0], _WORD.as_pointer()
        )

    return intrinsic(cast)


@intrinsic
def pointer(_: Any, address: Any, dtype: Any) -> Typed:
    result = types.CPointer(dtype.instance_type)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(result))

    return result(types.intp, dtype), emit


@intrinsic
def offset(_: Any, memory: Any, items: Any) -> Typed:
    """A pointer to an item of an array or pointer."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.gep(first_item(context, builder, memory, values[0]), [values[1]])

    return types.CPointer(memory.dtype)(memory, types.intp), emit


@intrinsic
def address(_: Any, memory: Any) -> Typed:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.ptrtoint(first_item(context, builder, memory, values[0]), _WORD)

    return types.intp(memory), emit


@intrinsic(prefer_literal=True)
def local(_: Any, count: Any, dtype: Any) -> Typed:
    """Stack room for a constant number of items. Under constant indices they live in registers."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        item = context.get_value_type(dtype.instance_type)
        room = cgutils.alloca_once(builder, ir.ArrayType(item, count.literal_value))
        return builder.bitcast(room, item.as_pointer())

    return types.CPointer(dtype.instance_type)(count, dtype), emit


@intrinsic
def copy_bytes(_: Any, target: Any, source: Any, count: Any) -> Typed:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        ends = (builder.inttoptr(value, cgutils.voidptr_t) for value in values[:2])
        cgutils.raw_memcpy(builder, *ends, values[2], 1)

    return types.void(types.intp, types.intp, types.intp), emit


@intrinsic
def prefetch(_: Any, start: Any, count: Any) -> Typed:
    """Start bringing `count` bytes from an address into the cache. Any address is safe."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        first, stop = builder.and_(values[0], _WORD(-CACHE_LINE)), builder.add(*values)
        with cgutils.for_range_slice(builder, first, stop, _WORD(CACHE_LINE)) as (line, _):
            _prefetch_line(builder, line)

    return types.void(types.intp, types.intp), emit


@intrinsic
def prefetch_line(_: Any, start: Any) -> Typed:
    """`prefetch` one cache line. Spread through a loop, these do not stall it as a burst would."""
    return types.void(types.intp), lambda _, builder, __, values: _prefetch_line(builder, values[0])


def _prefetch_line(builder: Any, start: Any) -> None:
    at = builder.inttoptr(start, cgutils.voidptr_t)
    call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), at, _INT(0), _INT(2), _INT(1))


@intrinsic
def lowest_bit(_: Any, mask: Any) -> Typed:
    return types.int64(types.int64), lambda _, builder, __, values: builder.cttz(values[0], cgutils.true_bit)


@intrinsic
def bit_count(_: Any, mask: Any) -> Typed:
    return types.int64(types.int64), lambda _, builder, __, values: builder.ctpop(values[0])


@intrinsic
def float_order(_: Any, value: Any) -> Typed:
    """The bits of a float that is not negative: an integer that grows like its logarithm."""
    return types.int64(types.float64), lambda _, builder, __, values: builder.bitcast(values[0], _WORD)


def _define_atomic(operation: str) -> Any:
    def atomic(_: Any, owner: Any, name: Any, value: Any) -> Typed:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            field = _field(context, builder, owner, values[0], name.literal_value)
            return builder.atomic_rmw(operation, field, values[2], "seq_cst")

        return types.int64(owner, name, types.int64), emit

    return intrinsic(prefer_literal=True)(atomic)


# Both take (struct, "field", value) and return what the field held.
atomic_add = _define_atomic("add")
atomic_swap = _define_atomic("xchg")


@intrinsic
def call_python(_: Any, function: Any, argument: Any) -> Typed:
    """Take the GIL and call the object whose id() is `function`, from an integer to an integer or None.

    What it raises, KeyboardInterrupt included, leaves the kernel as if raised there.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        python = context.get_python_api(builder)
        number = cgutils.alloca_once_value(builder, _WORD(0))
        state = python.gil_ensure()
        boxed = python.long_from_longlong(values[1])
        result = python.call_function_objargs(builder.inttoptr(values[0], python.pyobj), [boxed])
        python.decref(boxed)
        with builder.if_then(cgutils.is_null(builder, result), likely=False):
            python.gil_release(state)
            context.call_conv.return_exc(builder)
        with builder.if_then(builder.icmp_unsigned("!=", result, python.borrow_none())):
            builder.store(python.long_as_longlong(result), number)
        python.decref(result)
        python.gil_release(state)
        return builder.load(number)

    return types.int64(types.intp, types.intp), emit
