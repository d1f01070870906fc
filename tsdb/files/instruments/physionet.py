"""WFDB records, by `wfdb`: a header, files of signals, and files of annotations."""

from collections.abc import Iterator
from datetime import datetime
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import wfdb

from tsdb.files.instruments.recording import Annotation, Channel, Piece, Recording, spans
from tsdb.files.source import Source

_REFERENCE = "atr"  # The annotator whose labels a database's makers have checked.


def opened(source: Source) -> Recording:
    path = str(source.path.with_suffix(""))
    header = wfdb.rdheader(path, rd_segments=True)
    segments = [segment for segment in getattr(header, "segments", [header]) if segment]
    layout = segments[0]  # It lists every signal, even where the others lack some.
    start = header.base_time
    start = datetime.combine(header.base_date, start) if header.base_date and start is not None else start
    per_frame, frames = layout.samps_per_frame or [], header.sig_len or 0
    channels = [
        Channel(
            name or str(at + 1), 1 / (header.fs * count), start, _unit(segments, name, at), frames * count
        )
        for at, (name, count) in enumerate(zip(layout.sig_name or [], per_frame))
    ]

    def read(chosen: list[int]) -> Iterator[Piece]:
        count = per_frame[chosen[0]]
        for first, stop in _frames(header, count * len(channels)):
            # The other layout averages the samples of a frame.
            record = wfdb.read_record(path, layout="expanded", start=first, stop=stop, channels=chosen)
            yield Piece(first * count, record.signals.values)

    given = source.path.suffix[1:]
    is_annotator = given != "hea" and all(source.path.name not in (s.file_name or []) for s in segments)
    annotator = given if is_annotator else _REFERENCE
    annotations = _annotations(path, annotator) if Path(f"{path}.{annotator}").is_file() else []
    return Recording(channels, read, annotations, start, str(Path(source.name).with_suffix(".hea")))


def _unit(segments: list[Any], name: str, at: int) -> str:
    """A segment with samples has the last word, as a layout may leave the unit out."""
    stated = (
        s.units[s.sig_name.index(name)]
        for s in segments[1:]
        if not segments[0].sig_len and name in s.sig_name
    )
    return next(stated, segments[0].units[at]) or ""


def _frames(header: Any, width: int) -> Iterator[tuple[int, int | None]]:
    """Ranges that cover the record, but for its empty segments."""
    if not isinstance(header, wfdb.MultiRecord):
        yield from [(0, None)] if header.sig_len is None else spans(0, header.sig_len, width)
        return
    for segment, (start, stop) in zip(header.segments, pairwise(accumulate(header.seg_len, initial=0))):
        yield from spans(start, stop, width) if segment else []


def _annotations(path: str, annotator: str) -> list[Annotation]:
    found = wfdb.read_annotations(path, annotator=annotator)
    return [
        Annotation(sample / found.fs, None, str(label), (note or "").strip("\0") or None, annotator)
        for sample, label, note in zip(found.sample.tolist(), found.symbol, found.aux_note)
    ]
