from calendar import monthrange
from datetime import datetime

import numpy as np
import pytest

from tsdb.clock import MONTH, Clock
from tsdb.times import parse_time


@pytest.mark.parametrize("months", [1, 3, 12])
@pytest.mark.parametrize("day", [1, 15, 28, 29, 30, 31])
def test_a_calendar_step_keeps_its_day_wherever_a_row_is_cut(months, day):
    dates = []
    for count in range(1, 60 * months, months):
        year, month = 1965 + count // 12, count % 12 + 1
        dates.append(parse_time(datetime(year, month, min(day, monthrange(year, month)[1]), 6)))
    for cut in range(14):
        clock = Clock.monthly(dates[0], months, day).from_position(cut)
        positions = np.arange(len(dates)) - cut
        assert clock.moments(positions).tolist() == dates
        assert clock.places(np.array(dates)).tolist() == positions.tolist()
        assert [clock.position(dates[20] + nudge) for nudge in (-1, 0, 1)] == [20 - cut, 20 - cut, 21 - cut]


def test_whole_months_from_a_last_day_keep_to_last_days():
    assert Clock.of("2021-02-28", MONTH).text(1) == "2021-03-31 00:00:00"
    assert Clock.of("2021-02-28", 30 * 86400).text(1) == "2021-03-30 00:00:00"
