"""Pointers, structs, atomics and calls back to Python, for kernels that share memory with it.

A search keeps its state in structs that Python fills and owns, so its kernels allocate nothing,
count no references and can be unwound by an exception at any callback.
"""

import ctypes
import inspect
import math
import operator
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, TypeVar

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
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
Callback = Callable[[int], int | None] | None  # A field for `call_python`.

CACHE_LINE = 64
_INT, _WORD = ir.IntType(32), ir.IntType(64)
_SCALARS = {int: ctypes.c_int64, float: ctypes.c_double}


class Struct(ctypes.Structure):
    """Named 8-byte fields: int, float, pointers to arrays or to other structs, callbacks, and modules.

    Python assigns an array, a struct or a function to its field, and reads the same object back. The
    struct checks it and keeps it alive; None lets it go. A field for an array also takes a bare address.

    In a kernel a struct is a pointer, and `struct[i]` is the i-th of an array of them. A field that is
    `Annotated` with a module holds nothing: by it, code that serves several structs finds their routines.
    """

    __slots__ = ("_targets",)
    kind: ClassVar["StructType"]

    def __init__(self, **fields: Any) -> None:
        self._targets: dict[str, Any] = {}
        for name, value in fields.items():
            setattr(self, name, value)

    def __getitem__(self, index: int) -> Any:
        raise TypeError("only kernels can index a struct")

    @property
    def address(self) -> int:
        return ctypes.addressof(self)

    def point(self, **targets: Any) -> None:
        """Assign several fields."""
        for name, target in targets.items():
            setattr(self, name, target)

    def allocate(self, **counts: int) -> None:
        """Give pointer fields zeroed room for so many items each, aligned to cache lines."""
        dtypes = {name: getattr(type(self), name).wanted for name in counts}
        lines = [count * dtypes[name].itemsize // CACHE_LINE + 1 for name, count in counts.items()]
        arena, start = aligned_zeros((sum(lines) * CACHE_LINE,), np.uint8), 0
        for (name, count), size in zip(counts.items(), lines):
            setattr(self, name, np.ndarray(count, dtypes[name], arena, start))
            start += size * CACHE_LINE


class _Reference:
    """A field that holds an object for Python and its address for kernels, which check nothing."""

    def __init__(self, owner: str, name: str, wanted: Any) -> None:
        self._owner, self._name, self.wanted, self._word = owner, name, wanted, f"_{name}"

    def __get__(self, owner: Struct | None, _: type) -> Any:
        return self if owner is None else owner._targets.get(self._name)

    def __set__(self, owner: Struct, target: Any) -> None:
        setattr(owner, self._word, 0 if target is None else self._address(target))
        owner._targets[self._name] = target

    def _address(self, target: Any) -> int:
        wanted = self.wanted
        if wanted is Callback and callable(target):
            return id(target)
        if type(target) is wanted:
            return ctypes.addressof(target)
        if isinstance(target, int) and isinstance(wanted, np.dtype):
            return target
        if isinstance(target, np.ndarray) and wanted is not Callback:
            fits = target.dtype == wanted
            if not fits and isinstance(wanted, type) and target.dtype == np.int64:  # A struct to a row.
                fits = not target.size or target.shape[-1] * target.itemsize == ctypes.sizeof(wanted)
            if fits and target.flags.c_contiguous:
                return address_of(target)
        given = f"{target.dtype} in strides {target.strides}" if hasattr(target, "strides") else type(target)
        raise TypeError(f"{self._owner}.{self._name} takes {wanted}, not {given}")


AnyStruct = TypeVar("AnyStruct", bound=type[Struct])


def address_of(array: NDArray[Any]) -> int:
    return array.ctypes.data


def contiguous(array: NDArray[Any], dtype: DTypeLike = np.float64) -> NDArray[Any]:
    """The array as a pointer can walk it, copied only if it must be."""
    array = np.ascontiguousarray(array, dtype)
    return array if array.flags.aligned else array.copy()


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> NDArray[Any]:
    """An array that starts on a cache line. A vector that straddles two costs two loads."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + CACHE_LINE, np.uint8)
    start = -address_of(memory) % CACHE_LINE
    return memory[start : start + size].view(dtype).reshape(shape)


def struct(cls: AnyStruct) -> AnyStruct:
    """Turn the annotations of a `Struct` subclass into its fields."""
    annotations = inspect.get_annotations(cls)
    members = {name: member for name, member in vars(cls).items() if name not in ("__dict__", "__weakref__")}
    words = []
    for name, annotation in annotations.items():
        if annotation in _SCALARS:
            words.append((name, _SCALARS[annotation]))
        elif inspect.ismodule(_note(annotation)):
            words.append((f"_{name}", ctypes.c_int64))
        else:
            words.append((f"_{name}", ctypes.c_int64))
            wanted = np.dtype(*annotation.__metadata__) if hasattr(annotation, "__metadata__") else annotation
            members[name] = _Reference(cls.__name__, name, wanted)
    fields = {name: type_of_annotation(annotation) for name, annotation in annotations.items()}
    kind = StructType(f"{cls.__module__}.{cls.__name__}", fields)
    # Made anew without a __dict__, so that assigning to a misspelt field fails.
    made: Any = type(cls.__name__, (Struct,), {**members, "__slots__": (), "_fields_": words, "kind": kind})
    return made


def _note(annotation: Any) -> Any:
    return getattr(annotation, "__metadata__", [None])[0]


def type_of_annotation(annotation: Any) -> Any:
    if annotation is None:
        return types.none
    if inspect.ismodule(_note(annotation)):
        return types.Module(_note(annotation))
    if hasattr(annotation, "__metadata__"):
        return types.CPointer(getattr(types, annotation.__metadata__[0]))
    return {int: types.int64, float: types.float64, Callback: types.intp}.get(annotation) or annotation.kind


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
def array_at(_: Any, memory: Any, shape: Any) -> Typed:
    """A pointer as an array in C order, for code that Python calls too."""
    result = types.Array(memory.dtype, len(shape), "C")

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        sizes, strides = cgutils.unpack_tuple(builder, values[1]), [_WORD(memory.dtype.bitwidth // 8)]
        for size in sizes[:0:-1]:
            strides.insert(0, builder.mul(size, strides[0]))
        array = context.make_array(result)(context, builder)
        context.populate_array(
            array, data=values[0], shape=sizes, strides=strides, itemsize=strides[-1], meminfo=None
        )
        return array._getvalue()

    return result(memory, types.UniTuple(types.intp, len(shape))), emit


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
def highest_bit(_: Any, mask: Any) -> Typed:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.sub(_WORD(63), builder.ctlz(values[0], cgutils.true_bit))

    return types.int64(types.int64), emit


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
def call_c(_: Any, function: Any, start: Any, size: Any, number: Any) -> Typed:
    """Call the `int function(void *, size_t, int)` at an address, and ignore what it returns."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        callee = builder.inttoptr(values[0], ir.FunctionType(_INT, [_WORD, _WORD, _INT]).as_pointer())
        builder.call(callee, [values[1], values[2], builder.trunc(values[3], _INT)])

    return types.void(types.intp, types.intp, types.intp, types.intp), emit


@intrinsic
def call_python(_: Any, function: Any, argument: Any) -> Typed:
    """Take the GIL and call the function in a `Callback` field with an integer. None comes back as 0.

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
