"""Checks on the options of models, from SQL or from Spark. An option that is None takes its default."""

from collections.abc import Callable
from functools import partial
from typing import Any

from tsdb.checks import real, whole
from tsdb.errors import ProgrammingError
from tsdb.mining.options import GrailOptions, KShapeOptions

MAX_CLUSTERS = 10_000
MAX_LANDMARKS = 1000
MAX_GAMMA = 1e9


def _positive(value: Any, name: str, most: float) -> float:
    if not (number := real(value, name, 0.0, most)):
        raise ProgrammingError(f"{name} must be greater than 0")
    return number


_CHECKS: dict[str, Callable[[Any, str], Any]] = {
    "k": partial(whole, least=1, most=MAX_CLUSTERS),
    "n_init": partial(whole, least=1, most=10_000),
    "max_iter": partial(whole, least=1, most=1_000_000),
    "seed": whole,
    "landmarks": partial(whole, least=1, most=MAX_LANDMARKS),
    "dims": partial(whole, least=1, most=MAX_LANDMARKS),
    "sketch": partial(whole, least=2, most=MAX_LANDMARKS),
    "variance": partial(_positive, most=1.0),
    "energy": partial(_positive, most=1.0),
    "gamma": partial(_positive, most=MAX_GAMMA),
}


def checked(**options: Any) -> dict[str, Any]:
    return {name: _CHECKS[name](value, name) for name, value in options.items() if value is not None}


def kshape_options(k: Any = None, **others: Any) -> KShapeOptions:
    if k is None:
        raise ProgrammingError("k-Shape needs the number of clusters, as in kshape(beats, k=5)")
    return KShapeOptions(**checked(k=k, **others))


def grail_options(**given: Any) -> GrailOptions:
    options = GrailOptions(**checked(**given))
    if options.dims and options.variance:
        raise ProgrammingError("dims and variance both set the length of the vectors; give only one")
    if options.dims and options.landmarks and options.dims > options.landmarks:
        raise ProgrammingError(f"dims={options.dims} cannot exceed landmarks={options.landmarks}")
    return options
