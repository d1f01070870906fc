"""Between series that lie apart in memory and vectors that hold one series to a lane."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from tsdb.kernels.compiler.vectors import Typed, shuffle

_INT = ir.IntType(32)


def _turned(builder: Any, block: list[Any]) -> list[Any]:
    """Transpose each 8 × 8 square of eight vectors. Every processor has one instruction for each shuffle."""
    count = block[0].type.count
    zipped = [i - i % 8 + i % 8 // 2 + i % 2 * count for i in range(count)]
    for _ in range(3):
        block = [
            shuffle(builder, block[row], block[row + 4], [pick + half for pick in zipped])
            for row in range(4)
            for half in (0, 4)
        ]
    return block


def _eight_at(builder: Any, addresses: Any, lane: int, start: Any, element: Any) -> Any:
    items = builder.inttoptr(builder.load(builder.gep(addresses, [_INT(lane)])), element.as_pointer())
    return builder.bitcast(builder.gep(items, [start]), ir.VectorType(element, 8).as_pointer())


@intrinsic
def into_lanes(_: Any, addresses: Any, start: Any, target: Any) -> Typed:
    """Fill lane i of target[0] to target[7] with the eight items from `start` on at addresses[i]."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def gather(lane: int, size: int) -> Any:
            if size == 8:
                return builder.load(_eight_at(builder, values[0], lane, values[1], kind.element), align=1)
            halves = gather(lane, size // 2), gather(lane + size // 2, size // 2)
            return shuffle(builder, *halves, list(range(size)))

        kind = context.get_value_type(target.vector)
        for row, vector in enumerate(_turned(builder, [gather(lane, kind.count) for lane in range(8)])):
            builder.store(vector, builder.gep(values[2], [_INT(row)]), align=1)

    return types.void(addresses, types.intp, target), emit


@intrinsic
def out_of_lanes(_: Any, addresses: Any, start: Any, source: Any) -> Typed:
    """The reverse of `into_lanes`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        block = _turned(builder, [builder.load(builder.gep(values[2], [_INT(i)]), align=1) for i in range(8)])
        for lane in range(source.vector.count):
            vector, first = block[lane % 8], lane - lane % 8
            eight = shuffle(builder, vector, vector, list(range(first, first + 8)))
            builder.store(eight, _eight_at(builder, values[0], lane, values[1], eight.type.element), align=1)

    return types.void(addresses, types.intp, source), emit
