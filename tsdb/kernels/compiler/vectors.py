"""LLVM vectors as numba values, which LLVM lowers to whatever the processor has.

Vectors take + - * / and the functions below; a scalar operand is repeated across the lanes.
On unsigned lanes + and - saturate, and * keeps the high half of the product.
Memory is an array or a pointer. Nothing here checks bounds or needs alignment.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.datamodel import models
from numba.extending import intrinsic, lower_builtin, register_model, type_callable

from tsdb.kernels.compiler.processors import VECTOR_BYTES

Vector = Any  # How kernels annotate these values.
Typed = tuple[Any, Callable[..., Any]] | None  # What an intrinsic returns: a signature and an emitter.

DOUBLE_LANES = VECTOR_BYTES // 8  # Kernels size their loops by it, so that no sum spills to memory.

_INT = ir.IntType(32)


class VectorType(types.Type):
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"vector({dtype}, {count})")


class RowsType(types.Type):
    """A pointer whose items are whole vectors."""

    def __init__(self, vector: VectorType) -> None:
        self.vector = vector
        super().__init__(f"rows({vector})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: VectorType) -> None:
        super().__init__(manager, kind, ir.VectorType(manager[kind.dtype].get_value_type(), kind.count))


@register_model(RowsType)
class _RowsModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: RowsType) -> None:
        super().__init__(manager, kind, manager[kind.vector].get_value_type().as_pointer())


def first_item(context: Any, builder: Any, kind: Any, memory: Any) -> Any:
    """The LLVM pointer to the start of an array or pointer."""
    return (
        context.make_array(kind)(context, builder, memory).data if isinstance(kind, types.Array) else memory
    )


def call_llvm(builder: Any, name: str, returns: Any, *arguments: Any) -> Any:
    prototype = ir.FunctionType(returns, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, prototype, name), arguments)


def _overloaded(builder: Any, name: str, *arguments: Any) -> Any:
    """Call the LLVM intrinsic `name` on vectors of one type."""
    kind = arguments[0].type
    return call_llvm(builder, f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}", kind, *arguments)


def shuffle(builder: Any, left: Any, right: Any, picks: list[int]) -> Any:
    return builder.shuffle_vector(left, right, ir.Constant(ir.VectorType(_INT, len(picks)), picks))


def _as(context: Any, builder: Any, value: Any, kind: Any, wanted: Any) -> Any:
    """`value` as the type `wanted`, repeating a scalar if that is a vector."""
    if isinstance(kind, VectorType):
        return value
    if not isinstance(wanted, VectorType):
        return context.cast(builder, value, kind, wanted)
    empty = ir.Constant(context.get_value_type(wanted), None)
    one = builder.insert_element(empty, context.cast(builder, value, kind, wanted.dtype), _INT(0))
    return shuffle(builder, one, one, [0] * wanted.count)


def _common(typing: Any, *kinds: Any) -> Any:
    vectors = {kind for kind in kinds if isinstance(kind, VectorType)}
    if len(vectors) > 1:
        raise TypeError(f"vectors of different types: {vectors}")
    return vectors.pop() if vectors else typing.unify_types(*map(types.unliteral, kinds))


def _operands(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    wanted = _common(context.typing_context, *signature.args)
    return [_as(context, builder, value, kind, wanted) for value, kind in zip(values, signature.args)]


def _compare(builder: Any, relation: str, kind: Any, left: Any, right: Any) -> Any:
    element = getattr(kind, "dtype", kind)
    if isinstance(element, types.Float):
        return builder.fcmp_ordered(relation, left, right)
    return (builder.icmp_signed if element.signed else builder.icmp_unsigned)(relation, left, right)


def _high_product(builder: Any, left: Any, right: Any, signed: bool = False) -> Any:
    bits = left.type.element.width
    wide = ir.VectorType(ir.IntType(2 * bits), left.type.count)
    extend = builder.sext if signed else builder.zext
    product = builder.mul(extend(left, wide), extend(right, wide))
    return builder.trunc(builder.lshr(product, ir.Constant(wide, [bits] * wide.count)), left.type)


def _define_operator(
    symbols: tuple[Any, ...], on_floats: str, on_unsigned: Callable[..., Any] | None
) -> None:
    def typer(typing: Any) -> Callable[[Any, Any], Any]:
        def result(left: Any, right: Any) -> Any:
            has_vector = isinstance(left, VectorType) or isinstance(right, VectorType)
            return _common(typing, left, right) if has_vector else None

        return result

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = _operands(context, builder, signature, values)
        if on_unsigned and isinstance(signature.return_type.dtype, types.Integer):
            return on_unsigned(builder, *operands)
        return getattr(builder, on_floats)(*operands)

    for symbol in symbols:
        type_callable(symbol)(typer)
        for kinds in (VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType):
            lower_builtin(symbol, *kinds)(emit)


_define_operator((operator.add, operator.iadd), "fadd", lambda b, *v: _overloaded(b, "uadd.sat", *v))
_define_operator((operator.sub, operator.isub), "fsub", lambda b, *v: _overloaded(b, "usub.sat", *v))
_define_operator((operator.mul, operator.imul), "fmul", _high_product)
_define_operator((operator.truediv, operator.itruediv), "fdiv", None)


@type_callable(operator.getitem)
def _type_row(_: Any) -> Callable[[Any, Any], Any]:
    return lambda memory, index: memory.vector if isinstance(memory, RowsType) else None


@type_callable(operator.setitem)
def _type_set_row(_: Any) -> Callable[[Any, Any, Any], Any]:
    return lambda memory, index, value: types.none if isinstance(memory, RowsType) else None


@lower_builtin(operator.getitem, RowsType, types.Integer)
def _row(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.load(builder.gep(values[0], [values[1]]), align=1)


@lower_builtin(operator.setitem, RowsType, types.Integer, types.Any)
def _set_row(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    value = _as(context, builder, values[2], signature.args[2], signature.args[0].vector)
    builder.store(value, builder.gep(values[0], [values[1]]), align=1)
    return context.get_dummy_value()


def _vector_at(context: Any, builder: Any, kind: Any, memory: Any, start: Any, vector: VectorType) -> Any:
    item = builder.gep(first_item(context, builder, kind, memory), [start])
    return builder.bitcast(item, context.get_value_type(vector).as_pointer())


@intrinsic(prefer_literal=True)
def rows(_: Any, memory: Any, start: Any, count: Any) -> Typed:
    """The memory from item `start` on, to be indexed in vectors of the constant size `count`."""
    vector = VectorType(memory.dtype, count.literal_value)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _vector_at(context, builder, memory, values[0], values[1], vector)

    return RowsType(vector)(memory, types.intp, count), emit


@intrinsic
def vectors(_: Any, memory: Any, start: Any, lanes: Any) -> Typed:
    """The memory from vector `start` on, in vectors as wide as the tuple `lanes` is long."""
    result = RowsType(VectorType(memory.dtype, lanes.count))

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first = first_item(context, builder, memory, values[0])
        return builder.gep(builder.bitcast(first, context.get_value_type(result)), [values[1]])

    return result(memory, types.intp, lanes), emit


@intrinsic(prefer_literal=True)
def load(_: Any, memory: Any, start: Any, count: Any) -> Typed:
    """The `count` items from `start` on; `count` is a constant."""
    vector = VectorType(memory.dtype, count.literal_value)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_vector_at(context, builder, memory, values[0], values[1], vector), align=1)

    return vector(memory, types.intp, count), emit


@intrinsic
def store(_: Any, memory: Any, start: Any, vector: Any) -> Typed:
    if vector.dtype != memory.dtype:
        return None

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _vector_at(context, builder, memory, values[0], values[1], vector), align=1)

    return types.void(memory, types.intp, vector), emit


@intrinsic(prefer_literal=True)
def splat(_: Any, value: Any, count: Any) -> Typed:
    """A vector of `count` copies of a scalar, in the scalar's own type."""
    vector = VectorType(types.unliteral(value), count.literal_value)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _as(context, builder, values[0], value, vector)

    return vector(value, count), emit


@intrinsic
def lane(_: Any, vector: Any, index: Any) -> Typed:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.extract_element(*values)

    return vector.dtype(vector, types.intp), emit


@intrinsic
def reverse(_: Any, vector: Any) -> Typed:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return shuffle(builder, values[0], values[0], list(range(vector.count))[::-1])

    return vector(vector), emit


@intrinsic
def convert(_: Any, vector: Any, dtype: Any) -> Typed:
    """Each lane as another numpy type. Integers are taken as unsigned, and floats must fit a signed one."""
    source, target = vector.dtype, dtype.instance_type
    result = VectorType(target, vector.count)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        grows = target.bitwidth > source.bitwidth
        if source == target:
            return values[0]
        if isinstance(source, types.Integer):
            name = "uitofp" if isinstance(target, types.Float) else "zext" if grows else "trunc"
        else:
            name = "fptosi" if isinstance(target, types.Integer) else "fpext" if grows else "fptrunc"
        return getattr(builder, name)(values[0], context.get_value_type(result))

    return result(vector, dtype), emit


@intrinsic
def low_bits(_: Any, vector: Any) -> Typed:
    """The low 16 bits of float32 lanes. From 2**23 to 2**24 they count whole numbers."""
    result = VectorType(types.uint16, vector.count)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = builder.bitcast(values[0], ir.VectorType(_INT, vector.count))
        return builder.trunc(bits, context.get_value_type(result))

    return result(vector), emit


@intrinsic
def high_bytes(_: Any, vector: Any) -> Typed:
    """Bytes as the high halves of 16-bit lanes: each times 256."""
    result = VectorType(types.uint16, vector.count)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        wide = context.get_value_type(result)
        return builder.shl(builder.zext(values[0], wide), ir.Constant(wide, [8] * vector.count))

    return result(vector), emit


def _define_choice(relation: str) -> Any:
    def choose(typing: Any, left: Any, right: Any) -> Typed:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            operands = _operands(context, builder, signature, values)
            return builder.select(_compare(builder, relation, signature.return_type, *operands), *operands)

        return _common(typing, left, right)(left, right), emit

    return intrinsic(choose)


# These take two scalars too, and compile far faster than the built-in min and max.
minimum = _define_choice("<")
maximum = _define_choice(">")


@intrinsic
def cost_minimum(_: Any, left: Any, right: Any) -> Typed:
    """`minimum` of float vectors with no negative lane. Those order as integers, which is quicker."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        integers = ir.VectorType(ir.IntType(left.dtype.bitwidth), left.count)
        least = _overloaded(builder, "smin", *(builder.bitcast(value, integers) for value in values))
        return builder.bitcast(least, values[0].type)

    return left(left, left), emit


@intrinsic
def multiply_add(typing: Any, left: Any, right: Any, addend: Any) -> Typed:
    """left * right + addend on float vectors, fused where the processor can."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _overloaded(builder, "fmuladd", *_operands(context, builder, signature, values))

    return _common(typing, left, right, addend)(left, right, addend), emit


@intrinsic
def wrapped_product(typing: Any, left: Any, right: Any) -> Typed:
    """The low half of the product of unsigned lanes."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.mul(*_operands(context, builder, signature, values))

    return _common(typing, left, right)(left, right), emit


@intrinsic
def wrapped_square(typing: Any, left: Any, right: Any, factor: Any) -> Typed:
    """The high half of ((left - right) * factor)², which is taken the short way round the lanes' range."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        *ends, times = _operands(context, builder, signature, values)
        difference = builder.mul(builder.sub(*ends), times)
        return _high_product(builder, difference, difference, signed=True)

    return _common(typing, left, right)(left, right, factor), emit


@intrinsic
def at_most(typing: Any, left: Any, right: Any) -> Typed:
    """An integer whose bit i says whether lane i of `left` is at most that of `right`."""
    vector = _common(typing, left, right)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        flags = _compare(builder, "<=", vector, *_operands(context, builder, signature, values))
        return builder.zext(builder.bitcast(flags, ir.IntType(vector.count)), ir.IntType(64))

    return types.int64(left, right), emit


def _define_fold(combine: Callable[[Any, Any, Any, Any], Any]) -> Any:
    def fold(_: Any, vector: Any) -> Typed:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            value = values[0]
            while half := value.type.count // 2:
                halves = (shuffle(builder, value, value, list(range(at, at + half))) for at in (0, half))
                value = combine(builder, vector, *halves)
            return builder.extract_element(value, _INT(0))

        return vector.dtype(vector), emit

    return intrinsic(fold)


# Across the lanes of one vector, whose size is a power of two.
lane_sum = _define_fold(lambda b, _, *halves: b.fadd(*halves))
lane_min = _define_fold(lambda b, kind, *halves: b.select(_compare(b, "<", kind, *halves), *halves))
lane_max = _define_fold(lambda b, kind, *halves: b.select(_compare(b, ">", kind, *halves), *halves))


@intrinsic
def running_sums(_: Any, vector: Any) -> Typed:
    """Each lane of a float vector plus all those before it."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        sums, count = values[0], vector.count
        zeros = ir.Constant(sums.type, [-0.0] * count)  # Adding these is no work, where a whole register is.
        for step in (1 << bit for bit in range(count.bit_length() - 1)):
            sums = builder.fadd(
                sums, shuffle(builder, zeros, sums, list(range(count - step, 2 * count - step)))
            )
        return sums

    return vector(vector), emit


@intrinsic
def pair_sums(_: Any, vector: Any) -> Typed:
    """Half as many float lanes, each the sum of two neighbours."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        picks = (list(range(first, vector.count, 2)) for first in (0, 1))
        return builder.fadd(*(shuffle(builder, values[0], values[0], lanes) for lanes in picks))

    return VectorType(vector.dtype, vector.count // 2)(vector), emit


@intrinsic
def square_root(_: Any, vector: Any) -> Typed:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _overloaded(builder, "sqrt", values[0])

    return vector(vector), emit


@intrinsic
def pick(_: Any, bits: Any, if_set: Any, if_clear: Any) -> Typed:
    """Lane i of one vector or the other, as bit i of an integer says."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        narrow = builder.trunc(values[0], ir.IntType(if_set.count))
        return builder.select(
            builder.bitcast(narrow, ir.VectorType(ir.IntType(1), if_set.count)), *values[1:]
        )

    return if_set(types.int64, if_set, if_set), emit


@intrinsic
def as_exponent(_: Any, vector: Any) -> Typed:
    """The power of two whose exponent field is each lane's low bits."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        integers = ir.VectorType(ir.IntType(64), vector.count)
        moved = builder.shl(builder.bitcast(values[0], integers), ir.Constant(integers, [52] * vector.count))
        return builder.bitcast(moved, values[0].type)

    return vector(vector), emit
