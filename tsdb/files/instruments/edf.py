"""EDF and BDF, with or without their +, by `edfio`."""

from collections.abc import Iterator
from datetime import datetime, time
from decimal import Decimal
from itertools import pairwise
from typing import Any

import edfio

from tsdb.files.instruments.recording import Annotation, Channel, Piece, Recording, spans
from tsdb.files.source import Source


def opened(source: Source) -> Recording:
    reader: Any = edfio.read_bdf if source.path.suffix.lower() == ".bdf" else edfio.read_edf
    file = reader(source.path, header_encoding="latin-1")  # It should be ASCII, but µV is common.
    start: datetime | time
    try:
        start = file.startdatetime
    except edfio.AnonymizedDateError:
        start = file.starttime
    signals, records, duration = file.signals, file.num_data_records, file.data_record_duration
    channels = [
        Channel(
            s.label,
            1 / s.sampling_frequency,
            start,
            s.physical_dimension,
            records * s.samples_per_data_record,
        )
        for s in signals
    ]

    def read(chosen: list[int]) -> Iterator[Piece]:
        count = signals[chosen[0]].samples_per_data_record
        for at in chosen:
            if signals[at].digital_min == signals[at].digital_max or len(set(signals[at].physical_range)) < 2:
                raise source.error(f"{signals[at].label!r} has no calibration; leave it out with --value")
        for begin, end, onset in _stretches(file):
            for first, stop in spans(begin, end, count * len(chosen)):
                values = [signals[at].get_data_slice(first * duration, stop * duration) for at in chosen]
                yield Piece((onset + first - begin) * count, values)

    annotations = [Annotation(found.onset, found.duration, found.text) for found in file.annotations]
    return Recording(channels, read, annotations, start)


def _stretches(file: Any) -> list[tuple[int, int, float]]:
    """The runs of data records with no gap between them, each with its onset in records from the start."""
    count = file.num_data_records
    if not file.reserved.startswith(("EDF+D", "BDF+D")) or not count:
        return [(0, count, 0)]
    # edfio joins the records up, and has no public name for the annotation that gives each one's onset.
    texts = file._timekeeping_signal.digital.reshape(count, -1)
    seconds = [Decimal(text.tobytes().partition(b"\x14")[0].decode()) for text in texts]
    onsets = [(at - seconds[0]) / Decimal(str(file.data_record_duration)) for at in seconds]
    cuts = [0, *(at for at in range(1, count) if onsets[at] != onsets[at - 1] + 1), count]
    return [(begin, end, float(onsets[begin])) for begin, end in pairwise(cuts)]
