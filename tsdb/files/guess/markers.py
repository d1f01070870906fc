"""Numbers that loggers write in place of a missing reading."""

from tsdb.files.source import NewReadings, Source

_MARKERS = {-999.0, -999.9, -999.25, -9999.0, -9999.9, -99999.0}


def note_markers(source: Source, batch: NewReadings) -> None:
    """The file says no more than that it is a number, so it is stored as one."""
    for part in batch.parts:
        least = float(part.values.min())
        if least in _MARKERS and not (part.values[part.values > least] < least / 2).any():
            source.note(
                f"stored {least:g} as a reading, far below the others; if it marks a missing one, "
                f"load the files into a new collection with --missing={least:g}"
            )
