"""WAV and FLAC, by `soundfile`. They know no physical unit, so 1 is the full scale."""

import re
from collections.abc import Iterator

import soundfile

from tsdb.files.instruments.recording import Channel, Piece, Recording, spans
from tsdb.files.source import Source


def opened(source: Source) -> Recording:
    file = source.cleanup.enter_context(soundfile.SoundFile(source.path))
    if sizes := re.search(r"^data *: (\d+) \(should be (\d+)\)", file.extra_info, re.MULTILINE):
        source.notes.append(f"it may be cut short, with {int(sizes[2]):,} of {int(sizes[1]):,} bytes")

    def read(chosen: list[int]) -> Iterator[Piece]:
        file.seek(0)
        for start, stop in spans(0, file.frames, file.channels):
            values = file.read(stop - start, always_2d=True)
            if len(values) < stop - start:
                raise source.error(
                    f"it is cut short, with {start + len(values):,} of {file.frames:,} samples"
                )
            yield Piece(start, [values[:, at] for at in chosen])

    return Recording(
        [Channel(str(at + 1), 1 / file.samplerate, length=file.frames) for at in range(file.channels)], read
    )
