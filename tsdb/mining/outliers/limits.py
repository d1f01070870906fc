"""What each method costs, in multiply-adds, and the sizes that are refused."""

from tsdb.errors import DataError

MAX_WORK = 1e13
MAX_VALUES = 2**30
MAX_VOA_ROWS = 10_000
MAX_SINK_ROWS = 5_000
MAX_MATRIX_SIDE = 4096
MAX_PROJECTED = 2**29
NEIGHBORS = 3, 2048  # The least and the most.

_INSTEAD = (
    "use dtw_outliers, which is exact and takes millions of rows; or method='knn', 'sampled' or 'fastvoa', "
    "which are approximate; or fewer rows with among"
)


def coincident(mode: int, dimensions: int) -> float:
    """The squared distance within which rows are the same: scaled copies normalise to within rounding."""
    return 1e-24 * dimensions if mode else 0.0


def moment_work(rows: int, dimensions: int) -> float:
    """To score one point from the moments of the rows."""
    return rows * (dimensions + 8) * (min(rows, dimensions) + 8) / 2


def distance_form_work(rows: int, dimensions: int) -> float:
    """To score one of the rows from their distances."""
    return rows * (2 * rows + dimensions)


def _exact_work(rows: int, dimensions: int) -> float:
    return min(moment_work(rows, dimensions), distance_form_work(rows, dimensions))


def bounds_are_cheap(rows: int, dimensions: int) -> bool:
    """Whether bounding a row costs so much less than scoring it that little is lost if none is pruned."""
    return 2 * rows * (6 * dimensions + 50) < _exact_work(rows, dimensions)


def check_size(rows: int, dimensions: int, method: str, kernel: str, projections: int) -> None:
    """Refuse, before anything is read, a job that is past a limit."""
    size = f"{rows:,} rows of {dimensions:,} values"
    if rows * dimensions > MAX_VALUES:
        raise DataError(
            f"{size} are past abod_outliers' limit of {MAX_VALUES:,} values; "
            "use dtw_outliers, or choose fewer with among"
        )
    if kernel == "sink":
        if rows > MAX_SINK_ROWS:
            raise DataError(
                f"kernel='sink' is limited to {MAX_SINK_ROWS:,} rows, not {rows:,}; "
                f"with kernel='linear', {_INSTEAD}"
            )
        dimensions = rows
    if method == "exact" and (work := rows * _exact_work(rows, dimensions)) > MAX_WORK:
        raise DataError(
            f"exact ABOF of {size} takes {work:.1e} operations, past the limit of {MAX_WORK:.0e}; {_INSTEAD}"
        )
    if method == "voa" and rows > MAX_VOA_ROWS:
        raise DataError(f"exact VOA is limited to {MAX_VOA_ROWS:,} rows, not {rows:,}; {_INSTEAD}")
    if method == "fastvoa" and max(rows, dimensions) * projections > MAX_PROJECTED:
        raise DataError(
            f"{projections:,} projections of {size} are past the limit of {MAX_PROJECTED:,} numbers; "
            "use fewer projections, or method='sampled'"
        )


def check_rescoring(points: int, rows: int, dimensions: int) -> None:
    if points * moment_work(rows, dimensions) > MAX_WORK:
        raise DataError(
            f"{points:,} rows are too nearly coincident to be scored exactly within "
            f"the limit of {MAX_WORK:.0e} operations; {_INSTEAD}"
        )


def check_one_score(rows: int, dimensions: int) -> None:
    if min(rows, dimensions) > MAX_MATRIX_SIDE or moment_work(rows, dimensions) > MAX_WORK:
        raise DataError(
            f"exact ABOF against {rows:,} rows of {dimensions:,} values is past the limit of {MAX_WORK:.0e} "
            f"operations, or of {MAX_MATRIX_SIDE:,} for the lesser of the two; "
            "give neighbors, or fewer rows with among"
        )
