"""Every kernel, with arguments of each set of types that Python passes it.

A frozen application carries these. It would have to compile any other, so the tests fail when they meet one.
"""

from typing import Any

import numpy as np

from tsdb.kernels.compiler.vectors import DOUBLE_LANES
from tsdb.kernels.pages.format import PagePlan, PageSizes


def _array(dtype: type, axes: int = 1, writable: bool = True) -> Any:
    array: Any = np.zeros((1,) * axes, dtype)
    array.flags.writeable = writable
    return array


INT, REAL, BOOL, BAND = 0, 0.0, False, (0, 0, 0)
# Arrays, by their items (doubles, singles, int64) and their number of axes.
D1, D2, D3, D4 = (_array(np.float64, axes) for axes in (1, 2, 3, 4))
S1, S2, S3 = (_array(np.float32, axes) for axes in (1, 2, 3))
I1, I2 = _array(np.int64), _array(np.int64, 2)
BYTES, SERIES = _array(np.uint8), _array(np.float64, 2, writable=False)
SIZES, PLAN = (kind._make([0] * len(kind._fields)) for kind in (PageSizes, PagePlan))
FFT_PLANS = [(INT, INT, INT, D1, D1, (0,) * lanes) for lanes in (1, DOUBLE_LANES)]

SIGNATURES: dict[str, list[tuple[Any, ...]]] = {
    "normalize._normalize_rows": [(D2, INT, D1)],
    "slots.choose_slots": [(D1, D1, REAL, INT, D3, _array(np.int8, 2), I1)],
    "dtw.collector.offer_row": [(INT, REAL, INT, INT)],
    "dtw.exact.corridor_of": [(BAND, INT, I1, I1)],
    "dtw.exact.dtw_distance": [(SERIES, SERIES, INT, INT, INT, REAL, D1, INT)],
    "dtw.exact.envelope_of": [(SERIES, I1, I1, D2, D2, D1)],
    "dtw.exact.warping_path": [(SERIES, SERIES, I1, I1, BYTES, I2, INT)],
    "dtw.many_pairs._add": [(INT, I1, I1, I1, I1, D1, I1)],
    "dtw.many_pairs._bound": [(I1, I1, I1, I1, INT, BAND, I2, D2, D1, D2)],
    "dtw.many_pairs._measure": [(INT, I1, I1, I1, I1, D1, D1)],
    "dtw.many_pairs._normalize": [(I1, I1, INT, D1)],
    "dtw.short_pairs.blob_distance": [(b"", b"", INT, INT, INT, INT)],
    "knn.crowd_search.search_for_crowd": [(INT,)],
    "knn.marking.mark_ids": [(_array(np.uint32), I1, I1, _array(np.int64, writable=False))],
    "knn.marking.mark_ranges": [(_array(np.uint32), I1, I1, I1)],
    "knn.search.search_pages": [(INT, INT)],
    "knn.shift_search.search_shifts": [(INT, INT)],
    "outliers.abof.add_covariances": [(D2, D3, D2, D2, D2, D2, D3)],
    "outliers.abof.add_deviations": [(D2, D1, D1, D1, REAL, D1)],
    "outliers.abof.add_means": [(D2, D3, D2, D2, D1, D2)],
    "outliers.abof.add_partner_means": [(D2, D3, D2, D2, D2, D2)],
    "outliers.abof.fill_distance_terms": [(D2, I1, I2, BOOL, D3, D2, D2)],
    "outliers.abof.fill_squared_distances": [(D2, D3, D2)],
    "outliers.abof.weigh": [(D2, BOOL, D2, D2)],
    "outliers.kd_tree.fill_row_distances": [(D2, D2, D2)],
    "outliers.kd_tree.hash_rows": [(_array(np.uint64, 2), D1)],
    "outliers.kd_tree.match_duplicates": [(D2, I1, D1, REAL, REAL, I1)],
    "outliers.kd_tree.search_leaf": [(INT, D2, (S3, I2, S3, D2, REAL), S1, D2, I2)],
    "outliers.kd_tree.select_nearest": [(D2, D2, I2)],
    "outliers.voa.add_all_angles": [(D2, INT, D2, D2, D2)],
    "outliers.voa.add_pair_angles": [(D1, D2, D2, D2)],
    "outliers.voa.add_sketches": [(_array(np.int32, 2), I1, S2)],
    "pages.checksums.seal_page": [(BYTES, INT, SIZES, PLAN)],
    "pages.packing.arrange_rows": [(S2, I1, S1, S2, INT, INT)],
    "pages.packing.extract_features": [(I1, I1, I1, INT, INT, INT, INT, D1, S2)],
    "pages.packing.split_rows": [(S2, I1, S1, S2, INT, INT)],
    "pages.packing.write_page": [(I1, I1, I1, I1, INT, INT, SIZES, PLAN, D1, BYTES, BYTES, D1)],
    "pages.records.copy_series": [(I1, I1, I1, INT, I1)],
    "pages.records.open_records": [(I1, pages, I1, I1, I1) for pages in (I2, _array(np.int64, 2, False))],
    "profile.copies._find": [(INT, I2, INT, I1, _array(np.bool_), INT)],
    "profile.discords.hunt": [(INT,)],
    "profile.discords.post_tiles": [(INT, INT, INT)],
    "profile.groups._fill": [(INT, _array(np.uint16), I2, D2, INT)],
    "profile.heads._fill": [(INT, I1, D2, D1, INT)],
    "profile.motifs.pair_up": [(INT, I1)],
    "profile.rows._bound_rows": [(S2, S2, REAL, D2, INT, INT)],
    "profile.rows._choose_rows": [(S2, I1, S1, S2, INT, INT)],
    "profile.strip.clear_quiet": [(INT, REAL, _array(np.bool_), D1, INT)],
    "shapes.centroid_sums._add_members": [(D3, I1, I1, D4, D1, REAL, D1, D4)],
    "shapes.correlation._standardize": [(D2, INT, D1)],
    "shapes.correlation._sum_lags": [(D2, plan, D2, REAL, D2) for plan in FFT_PLANS],
    "shapes.correlation._transform": [(D2, plan, D2) for plan in FFT_PLANS],
    "shapes.correlation.find_peaks": [(D2, plan, D2, D2, I2) for plan in FFT_PLANS],
    "shapes.correlation.make_units": [(D2, INT, D1)],
    "shapes.matmul._add_product": [(D2, D2, D2)],
    "windows.gate._measure_query": [(INT, INT)],
    "windows.non_overlapping.take_greedily": [(INT, I1, I1, INT, INT, _array(np.int8))],
    "windows.scout.scout_tasks": [(INT,)],
    "windows.survey._survey_all": [(INT, INT)],
    "windows.sweep.aim_sweeper": [(INT,)],
    "windows.sweep.sweep": [(INT,)],
    "windows.tape.play_into": [(INT, INT, D2)],
}
