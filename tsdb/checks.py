"""Checks on a user's numbers and choices, wherever they are given."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np

from tsdb.errors import ProgrammingError


def whole(value: Any, name: str, least: int = 0, most: int = 2**63 - 1) -> int:
    if isinstance(value, int | np.integer) and least <= value <= most:
        return int(value)
    wanted = f"at least {least}" if most == 2**63 - 1 else f"from {least} to {most}"
    raise ProgrammingError(f"{name} must be an integer {wanted}, not {value!r:.40}")


def real(value: Any, name: str, least: float = 0.0, most: float = math.inf) -> float:
    if isinstance(value, int | float | np.integer | np.floating) and least <= value <= most:
        return float(value)
    wanted = f"at least {least:g}" if most == math.inf else f"from {least:g} to {most:g}"
    raise ProgrammingError(f"{name} must be a number {wanted}, not {value!r:.40}")


def choice(value: Any, name: str, choices: Collection[str]) -> str:
    if isinstance(value, str) and value.lower() in choices:
        return value.lower()
    raise ProgrammingError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r:.40}")
