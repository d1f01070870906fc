"""Files of named arrays, which leave it to the user to say what is a recording."""

import re
from collections.abc import Iterator, Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from tsdb.files.instruments.recording import Channel, Piece, Recording, spans
from tsdb.files.source import Source
from tsdb.series import MAX_CHANNELS

_RATE = re.compile(r"(?i)fs|srate|sfreq|sampl(e|ing)[ _]?(rate|freq(uency)?)([ _]?hz)?")
_USUAL_CHANNELS = 64  # A table with more on its shorter side is as likely to hold a series in each row.


class Array(NamedTuple):
    name: str  # A path, with / between its parts.
    data: Any  # It has a shape, and can be sliced.
    unit: str = ""


class Arrays(NamedTuple):
    arrays: list[Array]
    scalars: Mapping[str, Any]  # By path. An attribute's goes on from its owner's.

    def recording(self, source: Source, chosen: list[Array]) -> Recording:
        """Each of the chosen is a channel, or a table of several."""
        channels: list[Channel] = []
        places: list[tuple[Any, int, int]] = []  # An array, its axis of time, and the channel within it.
        for name, data, unit in chosen:
            axis = _time_axis(source, name, data.shape)
            step, length = None if source.options.step else self._step(source, name), data.shape[axis]
            for at in range(count := data.size // length):
                channels.append(
                    Channel(f"{name}:{at + 1}" if count > 1 else name, step, None, unit, length, name)
                )
                places.append((data, axis, at))

        def read(wanted: list[int]) -> Iterator[Piece]:
            own = [places[at] for at in wanted]
            arrays = {id(data): (data, axis) for data, axis, _ in own}
            length = channels[wanted[0]].length or 1
            for start, stop in spans(0, length, sum(data.size // length for data, _ in arrays.values())):
                tables = {
                    key: data[:, start:stop] if axis else np.reshape(data[start:stop], (stop - start, -1)).T
                    for key, (data, axis) in arrays.items()
                }
                yield Piece(start, [tables[id(data)][at] for data, _, at in own])

        return Recording(channels, read)

    def _step(self, source: Source, name: str) -> float | None:
        """From the one number with a name such as fs that is nearest the array."""
        parts = name.split("/")
        for depth in range(len(parts), -1, -1):
            own = {
                path: float(value)
                for path, value in self.scalars.items()
                if path.split("/")[:-1] == parts[:depth]
                and _RATE.fullmatch(path.rpartition("/")[2])
                and isinstance(value, Real)
                and 0 < float(value) < np.inf
            }
            if len(set(own.values())) > 1:
                raise source.error(f"{' and '.join(own)} give different rates; pass --step")
            for path, rate in own.items():
                source.note(f"took {path} = {rate:g} as the samples in a second")
                return 1 / rate
        return None


def _time_axis(source: Source, name: str, shape: tuple[int, ...]) -> int:
    """The longer of two, unless --channels says otherwise."""
    if len(shape) == 1:
        return 0
    given, fewer = source.options.channels, min(shape)
    if len(shape) == 2 and shape[0] != shape[1] and fewer <= _USUAL_CHANNELS:
        return int(shape[0] == fewer)
    if len(shape) == 2 and given in shape and given <= MAX_CHANNELS:
        return int(shape[1] != given)
    raise source.error(
        f"{name} has the shape {shape}; pass --channels N if it is one recording in N channels, "
        "or --length N if it has many series of N points"
    )
