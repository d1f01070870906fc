"""National Instruments' TDMS, by `nptdms`, which applies the scales that a file has."""

import logging
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

import nptdms

from tsdb.files.instruments.recording import Channel, Piece, Recording, spans
from tsdb.files.source import Source

_LOGS = "nptdms.reader", "nptdms.scaling", "nptdms.base_segment", "nptdms.tdms_segment"
_NEVER = datetime(1904, 1, 1)  # LabVIEW's zero.


def opened(source: Source) -> Recording:
    def note(record: logging.LogRecord) -> bool:
        """The library only logs that a file is cut short, or has a scale that it does not know."""
        source.note(f"the TDMS reader warns: {record.getMessage()}")
        return False

    for log in map(logging.getLogger, _LOGS):
        log.addFilter(note)
        source.cleanup.callback(log.removeFilter, note)
    file = source.cleanup.enter_context(nptdms.TdmsFile.open(source.path))
    found = [c for group in file.groups() for c in group.channels() if len(c) and c.dtype.kind in "fiubM"]

    def read(chosen: list[int]) -> Iterator[Piece]:
        for start, stop in spans(0, len(found[chosen[0]]), len(chosen)):
            yield Piece(start, [found[at].read_data(start, stop - start) for at in chosen])

    return Recording(list(map(_channel, found)), read)


def _channel(channel: Any) -> Channel:
    stated, name = channel.properties, f"{channel.group_name}/{channel.name}"
    is_timed = stated.get("wf_xunit_string", "s").lower() in ("", "s", "sec", "seconds")  # Not a spectrum.
    step = float(stated["wf_increment"]) if is_timed and "wf_increment" in stated else None
    start = stated["wf_start_time"].astype("datetime64[us]").item() if "wf_start_time" in stated else _NEVER
    offset = timedelta(seconds=stated.get("wf_start_offset", 0) if is_timed else 0)
    start = None if start == _NEVER else start.replace(tzinfo=UTC) + offset
    return Channel(name, step, start, str(stated.get("unit_string", "")), len(channel), channel.group_name)
