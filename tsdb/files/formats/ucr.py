"""The .ts and .arff files of the UCR and UEA archives: a header of @ lines, then a series in each line."""

import re
from collections.abc import Iterator

import numpy as np

from tsdb.errors import DataError
from tsdb.files.parsing.numbers import is_missing, is_number
from tsdb.files.parsing.records import Record, batches, converted
from tsdb.files.source import NewRows, Source
from tsdb.readings.grid import Rule, on_grid
from tsdb.readings.repeats import in_order, without_repeats
from tsdb.times import parse_time

Lines = Iterator[tuple[int, str]]

_ATTRIBUTE = re.compile(r"""('[^']*'|"[^"]*"|[^\s{]+)\s*(.*)""")


def read_ts(source: Source) -> Iterator[NewRows]:
    header, lines = header_and_lines(source)
    tags = {tag: text.lower().split() for tag, text in header}
    is_set = {tag for tag, words in tags.items() if words[:1] == ["true"]}
    labelled = bool(is_set & {"classlabel", "targetlabel"})
    if "timestamps" in is_set:
        return _stamped(source, lines, labelled)
    declared = "".join(tags.get("serieslength", [])) if "equallength" in is_set else ""

    def records() -> Iterator[Record]:
        for number, line in lines:
            channels = line.split(":")
            labels = [channels.pop()] if labelled else []
            if not channels or "," in "".join(labels):
                source.reject(number, "it has no label")
            elif declared.isdecimal() and (length := channels[-1].count(",") + 1) != int(declared):
                source.reject(number, f"it has {length} values, but the header says {declared}")
            else:
                yield Record(number, channels, labels)

    return batches(source, converted(source, records(), ","), ["label"] * labelled)


def read_arff(source: Source) -> Iterator[NewRows]:
    header, lines = header_and_lines(source)
    attributes = [
        (match[1].strip("'\"").lower(), match[2].lower())
        for tag, text in header
        if tag == "attribute" and (match := _ATTRIBUTE.match(text))
    ]
    if not attributes:
        raise source.error("there is no @attribute line")
    name, kind = attributes[-1]
    labelled = name in ("target", "class", "label") or kind.startswith(("{", "string"))
    nested = attributes[0][1] == "relational"  # Quoted, with \n between the channels.
    length = len(attributes) - nested - labelled

    def records() -> Iterator[Record]:
        for number, line in lines:
            labels = []
            if labelled:
                quote = line[-1] if line[-1] in "'\"" else ""
                cut = line.rfind(",", 0, line.rfind(quote, 0, -1) if quote else None)
                line, label = line[:cut].rstrip(), line[cut + 1 :].strip()
                labels = ["" if label == "?" else label.strip(quote)]
            channels = line.strip("'\"").split("\\n") if nested else [line]
            if wrong := {channel.count(",") + 1 for channel in channels} - {length}:
                source.reject(number, f"it has {wrong.pop()} values, but the header lists {length}")
            else:
                yield Record(number, channels, labels)

    return batches(source, converted(source, records(), ","), ["label"] * labelled)


def header_and_lines(source: Source) -> tuple[list[tuple[str, str]], Lines]:
    """The header's (tag, text) pairs, and the lines of data."""
    stripped = ((number, line.strip()) for number, line in source.lines())
    lines = ((number, line) for number, line in stripped if line and line[0] not in "#%")
    header: list[tuple[str, str]] = []
    for _, line in lines:
        tag, *text = line.split(None, 1)
        if tag.lower() == "@data":
            return header, lines
        if tag.startswith("@"):
            header.append((tag[1:].lower(), "".join(text)))
    raise source.error("there is no @data line")


def _stamped(source: Source, lines: Lines, labelled: bool) -> Iterator[NewRows]:
    """Lines of (time,value) pairs, with a colon between channels."""
    options = source.options
    batch = NewRows([], {"label": []} if labelled else {}, {"first_time": [], "step": []})
    for number, line in lines:
        data, _, label = line.rpartition("):") if labelled else (line.removesuffix(")"), "", "")
        try:
            channels = [_pairs(text) for text in data.split("):")]
            times = channels[0][0]
            if any(other != times for other, _ in channels):
                raise DataError("its channels have different times")
            stamps, values = np.array(times), np.array([values for _, values in channels]).T
            known = ~np.isnan(values).any(axis=1)
            if not known.any():
                raise DataError("it has no values")
            readings = without_repeats(*in_order(stamps[known], values[known]), options.repeats)
            clock, points, counts = on_grid(*readings, Rule(options.step, options.max_gap))
        except (DataError, ValueError) as error:
            source.reject(number, str(error))
            continue
        source.counts.update(counts, missing=int((~known).sum()), repeats=int(known.sum()) - len(readings[0]))
        batch.series.append(points)
        batch.timing["first_time"].append(clock.text(0))
        batch.timing["step"].append(clock.step)
        if labelled:
            batch.columns["label"].append(label)
    if batch.series:
        yield batch


def _pairs(text: str) -> tuple[list[int], list[float]]:
    pairs = [pair.rpartition(",") for pair in re.split(r"\)\s*,\s*\(", text.strip().removeprefix("("))]
    times = [parse_time(float(time) if is_number(time) else time) for time, _, _ in pairs]
    return times, [np.nan if is_missing(value) else float(value) for _, _, value in pairs]
