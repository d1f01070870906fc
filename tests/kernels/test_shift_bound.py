"""The bound on SBD by its value: the limit at which the real passes over summaries let a row through."""

import numpy as np
import pytest

from tests.naive import shapes as naive
from tsdb.kernels.compiler.jit import kernel
from tsdb.kernels.compiler.memory import address, offset, struct_at
from tsdb.kernels.knn import shifting
from tsdb.kernels.knn.shift_cones import ShiftSummary, new_shift_summary
from tsdb.kernels.knn.shift_refiner import ShiftProbe
from tsdb.kernels.pages.format import BLOCK_ROWS, PAGE_BLOCKS, PAGE_ROWS, layout_of
from tsdb.kernels.pages.structs import PageLayout, Scale

summary_at, layout_at, scale_at = struct_at(ShiftSummary), struct_at(PageLayout), struct_at(Scale)
EVERY_ROW = (1 << BLOCK_ROWS) - 1


@kernel
def passing(summary_address, layout, limit, coarse, fine, masks, notes):
    """The rows of one block that pass the coarse summaries, and those that then pass the fine."""
    summary = summary_at(summary_address)
    shifting.set_query(summary, 0, summary.probe.size)
    shifting.aim_summary(summary, layout_at(layout))
    shifting.scale_to_page(summary, scale_at(0), limit, False)
    masks[0] = EVERY_ROW
    shifting.pass_coarse(summary, address(offset(coarse, 0)), 0, offset(masks, 0), offset(notes, 0), 0)
    left = np.int64(masks[0])
    return left, shifting.pass_fine(summary, address(offset(fine, 0)), offset(notes, 0), left, 0)


def measured_bounds(query, coarse, fine, layout):
    """To 0.002 below, for each row's (segments, channels) bytes."""
    size, channels = query.shape
    unit = naive.znorm(query) / np.linalg.norm(naive.znorm(query))
    summary = new_shift_summary(ShiftProbe(size=size, channels=channels, query=unit), shifting.MEANS_ROOM)
    planes = np.zeros((channels, 3, layout.segments, BLOCK_ROWS), np.uint8)  # The other two are extremes.
    planes[:, 0] = fine.T
    page = PageLayout(**layout._asdict())
    arrays = coarse.T.astype(np.uint8).ravel(), planes.ravel()
    scratch = np.zeros(PAGE_BLOCKS, np.uint32), np.zeros(PAGE_ROWS, np.float32)
    limits = np.arange(1, 500) / 500
    masks = np.array([passing(summary.address, page.address, limit, *arrays, *scratch) for limit in limits])
    return (~masks[..., None] >> np.arange(BLOCK_ROWS) & 1).sum(axis=0) / 500


@pytest.mark.parametrize(("size", "channels"), [(48, 1), (131, 1), (256, 1), (64, 3), (700, 1)])
def test_the_bound_is_the_one_defined(rng, size, channels):
    query, *rows = rng.normal(size=(1 + BLOCK_ROWS, size, channels)).cumsum(axis=1)
    rows[0], rows[1] = naive.shifted(query, size // 7), -query
    rows = 255 * (rows - np.min(rows)) / np.ptp(rows)
    layout = layout_of(size, size, channels)
    widths = layout.coarse_width, layout.width
    means = [np.array([naive.segment_means(row, width) for row in rows]) for width in widths]
    distances = np.array([naive.sbd(query, row) for row in rows])
    found = measured_bounds(query, *map(np.rint, means), layout)

    for stage, bounds in enumerate(found):
        exact = naive.sbd_bounds(query, means[stage], widths[stage])
        blurred = naive.sbd_bounds(query, np.rint(means[stage]), widths[stage], 0.502)
        assert (exact <= distances + 1e-9).all() and (bounds <= distances).all()
        if size > 256:  # Several lags then share a cone, which is wider than any of them.
            assert (bounds <= exact + 1e-9).all() and bounds.mean() > 0.6 * blurred.mean()
        elif stage:  # It tries only the lags that the coarse pass left, so it may prune more.
            assert (bounds > blurred - 0.003).all()
            assert np.median(bounds - blurred) < 0.001
        else:
            assert bounds == pytest.approx(blurred, abs=0.003)
        assert bounds.mean() > 0.3 * distances.mean()
