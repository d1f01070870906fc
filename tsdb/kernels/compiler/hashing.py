"""The steps of XXH3 that vectors.py cannot express, as its integer lanes saturate and these wrap."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from tsdb.kernels.compiler.vectors import Typed, shuffle


def _each(vector: Any, value: int) -> Any:
    return ir.Constant(vector.type, [value] * vector.type.count)


@intrinsic
def absorb(_: Any, sums: Any, data: Any, secret: Any) -> Typed:
    """Each 64-bit lane gains its neighbour's data, and the product of the halves of data ^ secret."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        total, words, keyed = values[0], values[1], builder.xor(*values[1:])
        low, high = builder.and_(keyed, _each(keyed, 2**32 - 1)), builder.lshr(keyed, _each(keyed, 32))
        swapped = shuffle(builder, words, words, [lane ^ 1 for lane in range(sums.count)])
        return builder.add(total, builder.add(swapped, builder.mul(low, high)))

    return sums(sums, sums, sums), emit


@intrinsic(prefer_literal=True)
def scramble(_: Any, sums: Any, secret: Any, factor: Any) -> Typed:
    """(sums ^ sums >> 47 ^ secret) * factor, for a constant factor."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        total = builder.xor(values[0], builder.lshr(values[0], _each(values[0], 47)))
        return builder.mul(builder.xor(total, values[1]), _each(total, factor.literal_value))

    return sums(sums, sums, factor), emit


@intrinsic
def folded_product(_: Any, left: Any, right: Any) -> Typed:
    """The two halves of an unsigned 128-bit product, xored."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        wide, word = ir.IntType(128), ir.IntType(64)
        product = builder.mul(*(builder.zext(value, wide) for value in values))
        return builder.trunc(builder.xor(product, builder.lshr(product, wide(64))), word)

    return types.uint64(types.uint64, types.uint64), emit
