"""The most that the searches without a query will take on."""

from tsdb.bands import Band
from tsdb.errors import DataError
from tsdb.search.threads import MAX_QUERY_VALUES
from tsdb.store.collection import Ids

MAX_DISCORD_VALUES = 1 << 26  # All are held in memory.
MAX_MOTIF_VALUES = 1 << 21  # Every pair of windows needs a bound.
MAX_CELLS = 1 << 44  # In one DTW for each window, which is about the least that either needs.
MAX_NEIGHBORS = 1000
MAX_SEARCHED_VALUES = 1 << 46  # Summed over the searches that outliers' exact scores need.


def check_values(function: str, values: int, most: int) -> None:
    if values > most:
        raise DataError(
            f"{function} would compare {values:,} values, past its limit of {most:,}; choose a part with "
            "among, since or until, or store the rows at a lower rate with ts_paa"
        )


def check_windows(function: str, points: int, size: int, channels: int, band: Band) -> None:
    if size * channels > MAX_QUERY_VALUES:
        raise DataError(
            f"a window of {size:,} points has {size * channels:,} values, past the limit of "
            f"{MAX_QUERY_VALUES:,} for a search; use a length of up to {MAX_QUERY_VALUES // channels:,}"
        )
    widest = MAX_CELLS // (points * size * channels)
    if band.width(size, size) > widest:
        narrower = f"a band of up to {(widest - 1) // 2:,}, " if widest else ""
        raise DataError(
            f"{function} would warp {points:,} windows of {size:,} points, past its limit of {MAX_CELLS:.1e} "
            f"cells; use {narrower}a shorter length, or a part chosen with among, since or until"
        )


def check_rows(k: int, lengths: Ids, normal_lengths: Ids, channels: int, neighbors: int, band: Band) -> None:
    """For the first `k` outliers of rows of these lengths."""
    shortest = int(min(lengths.min(), normal_lengths.min()))
    longest = int(max(lengths.max(), normal_lengths.max()))
    band.check_lengths(shortest, longest, "the rows")
    cells = int(lengths.sum()) * channels * neighbors * band.width(longest, longest)
    if longest * channels > MAX_QUERY_VALUES or cells > MAX_CELLS:
        raise DataError(
            f"rows of up to {longest:,} points are past dtw_outliers' limits of {MAX_QUERY_VALUES:,} values "
            f"in a row and {MAX_CELLS:.1e} cells in all; use a narrower band, shorter rows from ts_paa, "
            "or dtw_discords for the unusual parts of long rows"
        )
    if k > (most := MAX_SEARCHED_VALUES // (int(normal_lengths.sum()) * channels)):
        raise DataError(
            f"scoring {k:,} rows against {len(normal_lengths):,} is past dtw_outliers' limit; "
            f"use a k of up to {most:,}, or fewer rows in among or normal"
        )
