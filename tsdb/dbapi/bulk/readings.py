"""The work behind `con.add_readings` and `con.trim`."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tsdb import series
from tsdb.checks import real
from tsdb.clock import LONGEST_SPAN
from tsdb.dbapi.conversion import to_sql
from tsdb.errors import DataError, ProgrammingError
from tsdb.extension.session import Session
from tsdb.readings import trim as trimming
from tsdb.readings.adding import COUNTS, Adding
from tsdb.readings.grid import Readings, Rule
from tsdb.readings.repeats import in_order, without_repeats
from tsdb.readings.sensor import own_columns
from tsdb.store.collection import Collection
from tsdb.times import lacks_offset, parse_limit, parse_times, refuse_dates_in_digits


def add_readings(
    session: Session, name: str, times: Any, values: Any, given: Mapping[str, Any]
) -> dict[str, int]:
    collection = session.catalog.collection(name)
    adding = Adding(collection)
    key, rule = _key_and_rule(collection, given)
    spelled = [times] if isinstance(times, str) or not np.iterable(times) else times
    times, values = _checked(collection, times, values)
    refuse_dates_in_digits(spelled, "times")
    known = ~np.isnan(values).any(axis=1)
    series.check_values(np.where(known[:, None], values, 0), "values")
    readings = without_repeats(*in_order(times[known], values[known]), "error")
    adding.counts.update(missing=int((~known).sum()), repeats=int(known.sum()) - len(readings[0]))

    def write() -> None:
        _refuse_local_times(collection, spelled)
        adding.add(key, *readings, rule)
        adding.finish()

    session.catalog.statement(collection, write)
    return {count: max(adding.counts[count], 0) for count in COUNTS}


def trim(session: Session, name: str, before: Any) -> dict[str, int]:
    collection = session.catalog.collection(name)
    return dict(
        session.catalog.statement(collection, trimming.trim, collection, parse_limit(before, "before"))
    )


def _refuse_local_times(collection: Collection, times: Iterable[Any]) -> None:
    """Taken as UTC, they would be out of line with those that a load has converted."""
    zone = collection.fact("zone")
    if zone not in (None, "", "UTC") and lacks_offset(next(iter(times), None)) and collection.count():
        raise DataError(
            f"the times have no offset, and {collection.name} was last loaded with the timezone {zone}; "
            "give them their zone, which may be UTC, as pandas' tz_localize does"
        )


def _key_and_rule(collection: Collection, given: Mapping[str, Any]) -> tuple[dict[str, Any], Rule]:
    own = own_columns(collection)
    key, spans = {}, {}
    for name, value in given.items():
        if name.lower() in own:
            if np.ndim(value):
                raise DataError(
                    f"{name} must be one value, which names the sensor; make a call for each sensor"
                )
            key[own[name.lower()]] = to_sql(value, name)
        elif name not in Rule._fields:
            listing = f"its own are {', '.join(own.values())}" if own else "it has none of its own"
            raise ProgrammingError(f"collection {collection.name!r} has no column {name!r}; {listing}")
        elif value is not None:
            spans[name] = real(
                to_sql(value, name), f"{name}, in seconds,", 1e-6 * (name == "step"), LONGEST_SPAN
            )
    return key, Rule(**spans)


def _checked(collection: Collection, times: Any, values: Any) -> Readings:
    times, values = parse_times(times, "times"), series.as_floats(values, "values")
    channels = collection.settings.channels
    if values.ndim < 2 and (channels == 1 or not values.size):
        values = values.reshape(-1, channels)
    if values.shape != (len(times), channels):
        wanted = (len(times), channels) if channels > 1 else (len(times),)
        shape = values.shape[: 1 if values.shape[1:] == (1,) else None]
        raise DataError(f"values must have the shape {wanted}, a reading for each time, not {shape}")
    return times, values
