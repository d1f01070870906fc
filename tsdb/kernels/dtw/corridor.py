"""Corridors, the one form that every band takes, and envelopes over them.

A corridor gives each candidate position j the query positions first[j]..last[j] that it may
be matched to. Neither end ever moves backwards.
"""

from typing import Any

from tsdb.bands import MILLION
from tsdb.kernels.compiler.jit import routine
from tsdb.kernels.compiler.vectors import maximum, minimum

BandFields = tuple[int, int, int]  # radius, share, slope: see tsdb.bands.


@routine
def fill_corridor(band: BandFields, size: int, shortest: int, longest: int, first: Any, last: Any) -> None:
    """A corridor holding those of a query of `size` points and candidates of every given length."""
    radius, share, slope = band
    radius += maximum(size, longest) * share // (100 * MILLION)
    behind, ahead = radius + maximum(0, longest - size), radius + maximum(0, size - shortest)
    end = size - 1
    parallelogram = slope > 0 and shortest == size and longest == size
    for j in range(longest):
        low, high = j - behind, j + ahead
        if parallelogram:
            low = maximum((j * MILLION + slope - 1) // slope, end - (end - j) * slope // MILLION)
            high = minimum(j * slope // MILLION, end - ((end - j) * MILLION + slope - 1) // slope)
        first[j], last[j] = maximum(low, 0), minimum(high, end)


@routine
def turn_corridor(first: Any, last: Any, length: int, size: int, first_row: Any, last_row: Any) -> None:
    """The same corridor seen from the query: the candidate positions open to each of its points."""
    low = high = 0
    for i in range(size):
        while last[low] < i:
            low += 1
        while high + 1 < length and first[high + 1] <= i:
            high += 1
        first_row[i], last_row[i] = low, high


@routine(forceinline=True)
def open_window(lows: Any) -> Any:
    return 0, 0, lows[0], lows[0]


@routine(forceinline=True)
def slide(window: Any, lows: Any, highs: Any, stride: int, first: int, last: int, tails: Any) -> Any:
    """Move a window forward to first..last; return it, the least of `lows` and the greatest of `highs`.

    No branch depends on the values, so this serves scalars and vectors alike, in constant amortised
    time. `tails` keeps the extremes from each position up to a pivot, and the window those past it.
    """
    pivot, end, low, high = window
    if first >= pivot:
        tail_low = low = lows[last * stride]
        tail_high = high = highs[last * stride]
        for back in range(last - first + 1):
            tail_low = minimum(tail_low, lows[(last - back) * stride])
            tail_high = maximum(tail_high, highs[(last - back) * stride])
            tails[2 * back] = tail_low
            tails[2 * back + 1] = tail_high
        pivot, end = last + 1, last
    end = minimum(end + 1, last)  # Most moves take one step, which this spares the loop's own cost.
    low, high = minimum(low, lows[end * stride]), maximum(high, highs[end * stride])
    while end < last:
        end += 1
        low, high = minimum(low, lows[end * stride]), maximum(high, highs[end * stride])
    at = 2 * (pivot - 1 - first)
    return (pivot, end, low, high), minimum(low, tails[at]), maximum(high, tails[at + 1])


@routine
def fill_envelope(
    values: Any, stride: int, first: Any, last: Any, length: int, lower: Any, upper: Any, tails: Any
) -> None:
    """The extremes of one channel over each row of a corridor. Input and output share the stride."""
    window = open_window(values)
    for j in range(length):
        window, low, high = slide(window, values, values, stride, first[j], last[j], tails)
        lower[j * stride], upper[j * stride] = low, high
