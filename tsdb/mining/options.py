"""The options of the models, and the checks on them, from SQL or from Spark."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from tsdb.bands import parse_band
from tsdb.checks import choice, real, whole
from tsdb.errors import ProgrammingError
from tsdb.series import NORMALIZATIONS

MAX_CLUSTERS = 10_000
MAX_LANDMARKS = 1000
MAX_GAMMA = 1e9


def _positive(value: Any, name: str, most: float) -> float:
    if not (number := real(value, name, 0.0, most)):
        raise ProgrammingError(f"{name} must be greater than 0")
    return number


def _band(value: Any, _: str) -> int | str:
    band = parse_band(value)
    return value if isinstance(value, str) else band.radius


_CHECKS: dict[str, Callable[[Any, str], Any]] = {
    "k": partial(whole, least=1, most=MAX_CLUSTERS),
    "n_init": partial(whole, least=1, most=10_000),
    "max_iter": partial(whole, least=1, most=1_000_000),
    "seed": whole,
    "band": _band,
    "normalize": lambda value, name: choice(value, name, NORMALIZATIONS),
    "landmarks": partial(whole, least=1, most=MAX_LANDMARKS),
    "dims": partial(whole, least=1, most=MAX_LANDMARKS),
    "sketch": partial(whole, least=2, most=MAX_LANDMARKS),
    "variance": partial(_positive, most=1.0),
    "energy": partial(_positive, most=1.0),
    "gamma": partial(_positive, most=MAX_GAMMA),
}


def checked(**options: Any) -> dict[str, Any]:
    return {name: _CHECKS[name](value, name) for name, value in options.items() if value is not None}


class ModelOptions:
    """Each kind's is a frozen dataclass."""

    seed: int

    @classmethod
    def parse(cls, **given: Any) -> Self:
        """A user's options, checked. One that is None takes its default."""
        return cls(**checked(**given))


@dataclass(frozen=True)
class KShapeOptions(ModelOptions):
    k: int
    n_init: int = 3
    max_iter: int = 100
    seed: int = 0

    @classmethod
    def parse(cls, **given: Any) -> Self:
        if given.get("k") is None:
            raise ProgrammingError("k-Shape needs the number of clusters, as in kshape(beats, k=5)")
        return super().parse(**given)


@dataclass(frozen=True)
class DtwKMeansOptions(ModelOptions):
    """In SQL, `band` and `normalize` default to the collection's."""

    k: int
    band: int | str = "full"
    normalize: str = "none"
    n_init: int = 3
    max_iter: int = 100
    seed: int = 0

    @classmethod
    def parse(cls, **given: Any) -> Self:
        if given.get("k") is None:
            raise ProgrammingError("DTW k-means needs the number of clusters, as in dtw_kmeans(beats, k=5)")
        return super().parse(**given)


@dataclass(frozen=True)
class GrailOptions(ModelOptions):
    """None leaves the choice to the fit."""

    landmarks: int | None = None
    dims: int | None = None
    variance: float | None = None
    gamma: float | None = None
    energy: float = 1.0
    sketch: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if self.dims and self.variance:
            raise ProgrammingError("dims and variance both set the length of the vectors; give only one")
        if self.dims and self.landmarks and self.dims > self.landmarks:
            raise ProgrammingError(f"dims={self.dims} cannot exceed landmarks={self.landmarks}")
