"""Which of a file's channels or arrays the user means."""

import shlex
from collections.abc import Sequence

from tsdb.errors import DataError
from tsdb.files.instruments.arrays import Array
from tsdb.files.instruments.recording import Channel
from tsdb.files.parsing.table import matches
from tsdb.files.source import Source

_LISTED = 24


def chosen_arrays(source: Source, arrays: list[Array]) -> list[Array]:
    """Those that --time and --value name, whole or by a channel as in `data:2`, or else the only one."""
    listing = _listed([f"{shlex.quote(a.name)} ({' × '.join(map(str, a.data.shape))})" for a in arrays])
    if not arrays:
        raise source.error("; ".join(["it has no array of real numbers", *source.notes]))
    if not source.options.value:
        if len(arrays) > 1:
            raise source.error(f"it has several arrays; choose with --value among {listing}")
        return arrays
    names, found = [array.name for array in arrays], dict[int, None]()
    for wanted in source.options.time + source.options.value:
        named = _named(names, wanted) or _named(names, wanted.rpartition(":")[0])
        if len(named) != 1:
            raise _unclear(source, wanted, len(named), listing)
        found[named[0]] = None
    return [arrays[at] for at in found]


def chosen_channels(source: Source, channels: list[Channel], wanted: Sequence[str]) -> list[int]:
    """Each may be a name, the end of one, a number from 1, or a whole group."""
    found: list[int] = []
    for name in wanted:
        named = _named([channel.name for channel in channels], name)
        if not named and name.isdecimal() and 1 <= int(name) <= len(channels):
            named = [int(name) - 1]
        group = [] if named else _named([channel.group for channel in channels], name)
        if len(named or {channels[at].group for at in group}) != 1:
            raise _unclear(source, name, len(named or group), _described(channels))
        found += named or group
    return found


def check_alike(source: Source, channels: list[Channel]) -> None:
    """The channels of one series have a sample each at every time."""
    for aspect, field in ("rates", "step"), ("starts", "start"), ("lengths", "length"):
        if len({getattr(channel, field) for channel in channels}) > 1:
            raise source.error(
                f"its channels have different {aspect}; choose some that are alike with --value, or give "
                f"each its own rows with --by signal. They are {_described(channels, field == 'start')}"
            )


def _named(names: list[str], wanted: str) -> list[int]:
    """A path may be given by its last parts."""
    wanted = wanted.removeprefix("/")
    ends = ["/".join(name.split("/")[-1 - wanted.count("/") :]) for name in names]
    exact = [at for at, name in enumerate(names) if name == wanted]
    return (exact or matches(ends, wanted)) if wanted else []


def _unclear(source: Source, wanted: str, count: int, listing: str) -> DataError:
    problem = f"{count} are called {wanted!r}" if count else f"nothing is called {wanted!r}"
    return source.error(f"{problem}; it has {listing}")


def _described(channels: list[Channel], with_start: bool = False) -> str:
    def facts(channel: Channel) -> str:
        rate, length = channel.step and f"{1 / channel.step:.7g} Hz", channel.length
        found = [rate, length and f"{length:,} samples", channel.unit, with_start and f"from {channel.start}"]
        return ", ".join(str(fact) for fact in found if fact)

    return _listed([f"{shlex.quote(channel.name)} ({facts(channel)})" for channel in channels])


def _listed(items: list[str]) -> str:
    return ", ".join(items[:_LISTED]) + (f" and {len(items) - _LISTED:,} more" if items[_LISTED:] else "")
