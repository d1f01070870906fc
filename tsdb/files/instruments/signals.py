"""An instrument's channels as readings, which are then stored as a long table's are."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import date, datetime, time
from typing import Any

import numpy as np

from tsdb.clock import Clock, Times
from tsdb.errors import DataError
from tsdb.files.formats.npy import rows_of
from tsdb.files.instruments.arrays import Arrays
from tsdb.files.instruments.choice import check_alike, chosen_arrays, chosen_channels
from tsdb.files.instruments.kinds import Kind
from tsdb.files.instruments.recording import Channel, Piece, Recording
from tsdb.files.parsing.numbers import is_number, to_float
from tsdb.files.source import Batch, NewAnnotations, SensorReadings, Source, named
from tsdb.files.tables.recordings import recordings
from tsdb.readings.repeats import Contradiction
from tsdb.series import MAX_CHANNELS
from tsdb.times import MICROSECONDS

_FOR_TABLES = "keep", "label", "header", "first_line", "where", "delimiter", "decimal", "encoding", "sheet"
_MICROSECONDS_IN = {None: MICROSECONDS, "s": MICROSECONDS, "ms": 1000, "us": 1, "ns": 1e-3}
# In microseconds. Rounding a time and a start to whole ones can move a sample by one: half of this step.
_FINEST = 2


def read_instrument(source: Source, kind: Kind) -> Iterator[Batch]:
    options = source.options
    for name in (name for name in _FOR_TABLES if getattr(options, name) not in (None, ())):
        raise source.error(f"--{name.replace('_', '-')} is for tables, and this is {kind.name}")
    if options.by not in ((), ("signal",)):
        raise source.error("it has no columns; --set adds some, and --by signal parts its channels")
    recording = kind.opened(source)
    if isinstance(recording, Arrays):
        arrays = chosen_arrays(source, recording.arrays)
        if len(arrays) == 1 and _has_many_series(source, shape := arrays[0].data.shape):
            with kind.failures(source):
                data = arrays[0].data[()]
            source.describe(source=named(source.name), signal=arrays[0].name)
            # MATLAB's users put series in columns, and its files of version 7.3 reverse the axes.
            yield from rows_of(source, data.T if len(shape) == 2 and shape[1] != options.length else data)
            return
        recording = recording.recording(source, arrays)
    source.describe(source=named(recording.name or source.name))
    clock, values = (
        chosen_channels(source, recording.channels, own) for own in (options.time, options.value)
    )
    values = values or list(range(len(recording.channels)))
    sensors = [[at] for at in values] if options.by else [values] * bool(values)
    for chosen in sensors:
        yield from _Sensor(source, kind, recording, chosen, clock).batches()
        yield from _annotations(source, recording)
    if not sensors:
        yield from _annotations(source, recording)


def _has_many_series(source: Source, shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 or (len(shape) == 2 and source.options.length in shape and not source.options.by)


def _annotations(source: Source, recording: Recording) -> Iterator[NewAnnotations]:
    if recording.annotations:
        yield NewAnnotations(_start(source, recording.start), recording.annotations)


def _start(source: Source, own: datetime | time | None) -> int:
    """In microseconds. The user's word goes before the file's."""
    if isinstance(own, time):
        own = datetime.combine(date(1970, 1, 1), own)
    return source.start(own)


class _Sensor:
    """Some channels that make one series, and perhaps one that has their times."""

    def __init__(
        self, source: Source, kind: Kind, recording: Recording, chosen: list[int], clock: list[int]
    ) -> None:
        self._source, self._kind, self._recording = source, kind, recording
        self._chosen, self._clock, self._done = chosen, clock, 0
        self._channels = [recording.channels[at] for at in chosen]
        if len(clock) > 1 or (clock and source.options.time_format not in _MICROSECONDS_IN):
            raise source.error("--time takes one channel, of time stamps or of --time-format s, ms, us or ns")
        if len(chosen) > MAX_CHANNELS:
            raise source.error(f"a series has at most {MAX_CHANNELS:,} channels; choose some with --value")
        used = [recording.channels[at] for at in chosen + clock]
        check_alike(source, [channel._replace(step=None, start=None) for channel in used] if clock else used)

    def batches(self) -> Iterator[Batch]:
        source, first = self._source, self._channels[0]
        units = [channel.unit for channel in self._channels]
        source.describe(
            signal=", ".join(channel.name for channel in self._channels),
            unit=units[0] if len(set(units)) == 1 else ", ".join(units),
        )
        step = None if self._clock else self._step(first)
        timed = bool(step or self._clock)
        if not timed and source.options.start:
            raise source.error("it gives no rate, so --start needs --step or --time")
        if step and not source.options.start and not isinstance(first.start, datetime):
            source.note("it gives no date, so took 1970-01-01; --start sets another")
        clock = Clock(_start(source, None if self._clock else first.start), step or 1.0)
        step, readings = (
            None if self._clock else clock.step,
            map(self._counted, source.ahead(self._readings(clock))),
        )
        yield from recordings(source, readings, timed=timed, step=step, explain=self._explain)

    def _counted(self, readings: SensorReadings) -> SensorReadings:
        self._done += len(readings.times)
        self._source.progress(self._done, self._channels[0].length or self._done)
        return readings

    def _step(self, channel: Channel) -> float | None:
        source = self._source
        if (step := channel.step or source.options.step) is None:
            source.note("it gives no rate, so the rows have no times; --step or --time gives them")
        elif not 0 < step < np.inf:
            raise source.error(f"{channel.name} has a step of {step:g} s")
        elif (ticks := round(step * MICROSECONDS, 9)) < _FINEST and ticks % 1:
            source.note(f"stored no times, as a step of {step:g} s is finer than they can be")
            source.options = replace(source.options, step=None)
            return None
        return step

    def _readings(self, clock: Clock) -> Iterator[SensorReadings]:
        source, latest = self._source, -np.inf
        markers = [to_float(text) for text in source.options.missing if is_number(text)]
        with self._kind.failures(source):
            for piece in self._recording.read(self._chosen + self._clock):
                times = self._times(piece, clock)
                values = np.empty((len(times), len(self._chosen)))
                for at, (channel, own) in enumerate(zip(self._channels, piece.channels)):
                    if own.dtype.kind == "M":
                        raise source.error(f"{channel.name} holds times; pass --time and --value")
                    values[:, at] = own
                for marker in markers:
                    values[values == marker] = np.nan
                if times[0] <= latest or (self._clock and (np.diff(times) < 0).any()):
                    raise source.error("its times go back, so its samples overlap")
                latest = times[-1]
                yield SensorReadings((), times, values)

    def _times(self, piece: Piece, clock: Clock) -> Times:
        stamps: Any = piece.channels[-1]
        if not self._clock:
            return clock.moments(np.arange(len(stamps), dtype=np.float64) + piece.position)
        if stamps.dtype.kind == "M":
            return stamps.astype("datetime64[us]").astype(np.int64)
        ticks = stamps.astype(np.float64) * _MICROSECONDS_IN[self._source.options.time_format]
        if not np.abs(ticks).max() <= 1e11 * MICROSECONDS:
            raise self._source.error("its times are missing, or too large; pass --time-format ms, us or ns")
        return clock.first + np.rint(ticks).astype(np.int64)

    def _explain(self, _: object, error: DataError) -> DataError:
        remedy = "; if this is another recording, tell it apart with --set or --start"
        return self._source.error(f"{error}{remedy * isinstance(error, Contradiction)}")
