"""Warping bands, as users spell them."""

import functools
import re
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from tsdb.errors import DataError, ProgrammingError
from tsdb.series import MAX_LENGTH

MILLION = 10**6  # The fixed point of a band's share and slope.

_NUMBER = r"(\d{1,9}(?:\.\d{1,6})?|\.\d{1,6})"
_SHARE = re.compile(_NUMBER + r"\s*%")
_ITAKURA = re.compile(r"itakura(?:\s*:\s*" + _NUMBER + ")?")
_MAX_SLOPE = 1000
_SPELLINGS = (
    "a radius in samples such as 12, a share of the length such as '10%', 'itakura', 'itakura:3' or 'full'"
)


class Band(NamedTuple):
    """Integers only, so that no rounding decides which cells are allowed."""

    radius: int = 0
    share: int = 0  # Millionths of a percent of the longer length, added to the radius.
    slope: int = 0  # Itakura's greatest slope, in millionths; 0 for a Sakoe-Chiba band.

    def width(self, shortest: int, longest: int) -> int:
        """The most points that one may be matched to, among series of such lengths."""
        radius = self.radius + longest * self.share // (100 * MILLION)
        return min(2 * radius + 1 + longest - shortest, longest)

    def check_lengths(self, first: int, second: int, which: str = "the series") -> None:
        if self.slope and first != second:
            raise DataError(
                f"an Itakura band needs equal lengths, but {which} have {first} and {second} points; "
                "use a band such as '10%', or ts_resample()"
            )


FULL = Band(MAX_LENGTH)


def parse_band(band: object) -> Band:
    if isinstance(band, int | np.integer) and band >= 0:
        return Band(min(int(band), MAX_LENGTH))
    if isinstance(band, str) and (parsed := _parse_text(band)):
        return parsed
    raise ProgrammingError(f"a band is {_SPELLINGS}, not {band!r:.40}")


@functools.lru_cache(64)
def _parse_text(band: str) -> Band | None:
    text = band.strip().lower()
    if text == "full":
        return FULL
    if re.fullmatch(r"\d{1,18}", text):
        return Band(min(int(text), MAX_LENGTH))
    if (match := _SHARE.fullmatch(text)) and Decimal(match[1]) <= 100:
        return Band(share=int(Decimal(match[1]) * MILLION))
    if match := _ITAKURA.fullmatch(text):
        slope = Decimal(match[1] or 2)
        if not 1 <= slope <= _MAX_SLOPE:
            raise ProgrammingError(f"Itakura's slope must be from 1 to {_MAX_SLOPE}, not {slope}")
        return Band(MAX_LENGTH, slope=int(slope * MILLION))
    return None
