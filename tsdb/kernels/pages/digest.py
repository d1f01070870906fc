"""XXH3 (64 bits, no seed) for kernels. It gives what the xxhash package does, which they cannot call.

A search verifies thousands of small parts in a few milliseconds, each just before it uses them.
"""

from typing import Any

import numpy as np

from tsdb.kernels.compiler.hashing import absorb, folded_product, scramble
from tsdb.kernels.compiler.jit import routine
from tsdb.kernels.compiler.memory import address, local, pointer
from tsdb.kernels.compiler.vectors import Vector, lane, load, store

# The constants of XXH3's specification.
_SECRET = np.frombuffer(
    bytes.fromhex(
        "b8fe6c3923a44bbe7c01812cf721ad1cded46de9839097db7240a4a4b7b3671fcb79e64eccc0e578825ad07dccff7221"
        "b8084674f743248ee03590e6813a264c3c2852bb91c300cb88d0658b1b532ea371644897a20df94e3819ef46a9deacd8"
        "a8fa763fe39c343ff9dcbbc7c70b4f1d8a51e04bcdb45931c89f7ec9d9787364eac5ac8334d3ebc3c581a0fffa1363eb"
        "170ddd51b7f0da49d316552629d4689e2b16be587d47a1fc8ff8b8d17ad031ce45cb3a8f95160428afd7fbcabb4b407e"
    ),
    np.uint8,
).copy()
_FIRST_SUMS = np.array(
    [
        0xC2B2AE3D, 0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9,
        0x85EBCA77C2B2AE63, 0x85EBCA77, 0x27D4EB2F165667C5, 0x9E3779B1,
    ],
    np.uint64,
)  # fmt: skip
_SIZE_FACTOR, _SCRAMBLE_FACTOR = np.uint64(0x9E3779B185EBCA87), 0x9E3779B1
_AVALANCHE_FACTOR = np.uint64(0x165667919E3779F9)
_LANES, _STRIPE, _BLOCK_STRIPES = 8, 64, 16


@routine(forceinline=True)
def _stripe(at: int) -> Vector:
    return load(pointer(at, np.uint64), 0, _LANES)


@routine
def _mix(data: int, secret: int) -> Any:
    words, keys = load(pointer(data, np.uint64), 0, 2), load(pointer(secret, np.uint64), 0, 2)
    return folded_product(lane(words, 0) ^ lane(keys, 0), lane(words, 1) ^ lane(keys, 1))


@routine
def _avalanche(total: Any) -> Any:
    total = (total ^ total >> np.uint64(37)) * _AVALANCHE_FACTOR
    return total ^ total >> np.uint64(32)


@routine(apart=True)
def digest(data: int, size: int) -> int:
    """Of the `size` bytes at an address, which must be more than 16."""
    secret, end, total = address(_SECRET), data + size, np.uint64(size) * _SIZE_FACTOR
    if size <= 128:
        for at in range(0, (size - 1) // 32 * 16 + 1, 16):
            total += _mix(data + at, secret + 2 * at) + _mix(end - 16 - at, secret + 2 * at + 16)
    elif size <= 240:
        for at in range(0, 128, 16):
            total += _mix(data + at, secret + at)
        total = _avalanche(total) + _mix(end - 16, secret + 119)
        for at in range(128, size - 15, 16):
            total += _mix(data + at, secret + at - 125)
    else:
        sums, words = load(_FIRST_SUMS, 0, _LANES), local(_LANES, np.uint64)
        for stripe in range((size - 1) // _STRIPE):
            turn = stripe % _BLOCK_STRIPES
            sums = absorb(sums, _stripe(data + stripe * _STRIPE), _stripe(secret + 8 * turn))
            if turn == _BLOCK_STRIPES - 1:
                sums = scramble(sums, _stripe(secret + 128), _SCRAMBLE_FACTOR)
        store(words, 0, absorb(sums, _stripe(end - _STRIPE), _stripe(secret + 121)))
        for at in range(0, _STRIPE, 16):
            total += _mix(address(words) + at, secret + 11 + at)
    return int(np.int64(_avalanche(total)))
