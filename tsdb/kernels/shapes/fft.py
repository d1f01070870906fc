"""Linear correlation by Fourier transform, one series in each vector lane.

A series is read as a polynomial in t and evaluated at the n roots of t^n = i, by splitting that
modulus into factors again and again. With X and Y so transformed, X * conj(Y) transforms back to

    real part [j] = CC at lag j,    imaginary part [j] = -(CC at lag j - n).

So n complex points hold all 2n - 1 lags of two real series of length n, with no padding to 2n and
no reordering. Point j is vector 2j (real) and 2j + 1 (imaginary). Lanes never mix, so a series
gets the same bits whatever its neighbours and whatever the number of lanes.
"""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsdb.kernels.compiler.jit import routine
from tsdb.kernels.compiler.vectors import multiply_add

Complex = tuple[Any, Any]

_SINE_60 = math.sqrt(0.75)
_POWERS_OF_FOUR = 0x5555555555555555
_inlined = routine(forceinline=True)


def transform_size(length: int) -> int:
    """The least 4 * 2^a or 12 * 2^a that holds `length` points."""
    return min(base << (-(-length // base) - 1).bit_length() for base in (4, 12))


@functools.lru_cache(maxsize=8)
def twiddles(size: int) -> NDArray[np.float64]:
    """For each block of each pass, in forward order, three powers of the root of its modulus."""
    turns, passes = np.array([0.25]), []
    while size > 1:
        radix = 3 if size % 3 == 0 else 4 if size.bit_length() % 2 else 2
        passes.append(np.exp(2j * np.pi * np.outer(turns / radix, [1, 2, 3])))
        turns, size = np.add.outer(turns, np.arange(radix)).ravel() / radix, size // radix
    return np.concatenate(passes).view(np.float64).ravel()


@_inlined
def point(data: Any, at: int) -> Complex:
    return data[np.uintp(2 * at)], data[np.uintp(2 * at + 1)]  # Unsigned, or arrays would test the sign.


@_inlined
def put(data: Any, at: int, value: Complex) -> None:
    data[2 * at], data[2 * at + 1] = value


@_inlined
def _times_conjugate(a: Complex, b: Complex) -> Complex:
    return multiply_add(a[0], b[0], a[1] * b[1]), multiply_add(a[1], b[0], a[0] * b[1] * -1.0)


@_inlined
def _times(a: Complex, b: Complex) -> Complex:
    return _times_conjugate(a, (b[0], -b[1]))


@_inlined
def _two(a: Complex, b: Complex) -> tuple[Complex, Complex]:
    return (a[0] + b[0], a[1] + b[1]), (a[0] - b[0], a[1] - b[1])


@_inlined
def _three(a: Complex, b: Complex, c: Complex) -> tuple[Complex, Complex, Complex]:
    total, gap = _two(b, c)
    middle = multiply_add(total[0], -0.5, a[0]), multiply_add(total[1], -0.5, a[1])
    second, third = _two(middle, (gap[1] * -_SINE_60, gap[0] * _SINE_60))
    return _two(a, total)[0], second, third


@_inlined
def _four(a: Complex, b: Complex, c: Complex, d: Complex) -> tuple[Complex, Complex, Complex, Complex]:
    even, even_gap = _two(a, c)
    odd, odd_gap = _two(b, d)
    first, third = _two(even, odd)
    second, fourth = _two(even_gap, (odd_gap[1] * -1.0, odd_gap[0]))
    return first, second, third, fourth


@routine
def forward(data: Any, size: int, roots: Any) -> None:
    """Transform `size` points in place, given `twiddles(size)`."""
    span, root = size, 0
    if size % 3 == 0:
        span, root = size // 3, 3
        for at in range(span):
            b = _times(point(data, at + span), point(roots, 0))
            c = _times(point(data, at + 2 * span), point(roots, 1))
            a, b, c = _three(point(data, at), b, c)
            put(data, at, a)
            put(data, at + span, b)
            put(data, at + 2 * span, c)
    if not span & _POWERS_OF_FOUR:
        span //= 2
        for start in range(0, size, 2 * span):
            w1, root = point(roots, root), root + 3
            for at in range(start, start + span):
                a, b = _two(point(data, at), _times(point(data, at + span), w1))
                put(data, at, a)
                put(data, at + span, b)
    while span > 4:
        span //= 4
        for start in range(0, size, 4 * span):
            powers, root = _powers(roots, root), root + 3
            for at in range(start, start + span):
                _split_in_four(data, at, span, powers)
    for at in range(0, size, 4):
        _split_in_four(data, at, 1, _powers(roots, root))
        root += 3


@routine
def correlate(data: Any, left: Any, right: Any, channels: int, size: int, roots: Any) -> None:
    """Transform left * conj(right), summed over channels, back into `data`: `size` times too large."""
    root = len(roots) // 2 - 3 * (size // 4)
    for at in range(0, size, 4):  # The first pass takes its points straight from the products.
        a, b = _product(left, right, at, channels, size), _product(left, right, at + 1, channels, size)
        c, d = _product(left, right, at + 2, channels, size), _product(left, right, at + 3, channels, size)
        _join_four(data, at, 1, _powers(roots, root + 3 * (at >> 2)), a, b, c, d)
    span, blocks = 4, size // 4
    while blocks % 4 == 0:
        blocks //= 4
        root -= 3 * blocks
        for block in range(blocks):
            powers, start = _powers(roots, root + 3 * block), 4 * span * block
            for at in range(start, start + span):
                a, b = point(data, at), point(data, at + span)
                _join_four(
                    data, at, span, powers, a, b, point(data, at + 2 * span), point(data, at + 3 * span)
                )
        span *= 4
    if blocks % 2 == 0:
        blocks //= 2
        root -= 3 * blocks
        for block in range(blocks):
            w1, start = point(roots, root + 3 * block), 2 * span * block
            for at in range(start, start + span):
                a, b = _two(point(data, at), point(data, at + span))
                put(data, at, a)
                put(data, at + span, _times_conjugate(b, w1))
        span *= 2
    if blocks == 3:
        w1, w2, _ = _powers(roots, 0)
        for at in range(span):
            a, c, b = _three(point(data, at), point(data, at + span), point(data, at + 2 * span))
            put(data, at, a)
            put(data, at + span, _times_conjugate(b, w1))
            put(data, at + 2 * span, _times_conjugate(c, w2))


@_inlined
def _powers(roots: Any, at: int) -> tuple[Complex, Complex, Complex]:
    return point(roots, at), point(roots, at + 1), point(roots, at + 2)


@_inlined
def _product(left: Any, right: Any, at: int, channels: int, size: int) -> Complex:
    total = _times_conjugate(point(left, at), point(right, at))
    for channel in range(1, channels):
        place = at + channel * size
        total = _two(total, _times_conjugate(point(left, place), point(right, place)))[0]
    return total


@_inlined
def _split_in_four(data: Any, at: int, span: int, powers: Any) -> None:
    b = _times(point(data, at + span), powers[0])
    c = _times(point(data, at + 2 * span), powers[1])
    d = _times(point(data, at + 3 * span), powers[2])
    a, b, c, d = _four(point(data, at), b, c, d)
    put(data, at, a)
    put(data, at + span, b)
    put(data, at + 2 * span, c)
    put(data, at + 3 * span, d)


@_inlined
def _join_four(data: Any, at: int, span: int, powers: Any, a: Any, b: Any, c: Any, d: Any) -> None:
    a, d, c, b = _four(a, b, c, d)
    put(data, at, a)
    put(data, at + span, _times_conjugate(b, powers[0]))
    put(data, at + 2 * span, _times_conjugate(c, powers[1]))
    put(data, at + 3 * span, _times_conjugate(d, powers[2]))
