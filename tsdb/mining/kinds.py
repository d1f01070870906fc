"""The kinds of model. Their tables, storage, listing, plots and Spark path all follow from these records.

A new kind is its options, a class that is a `Fit`, and a record in `KINDS`. Importing this loads no kernel.
"""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Protocol

from numpy.typing import NDArray

from tsdb.mining.options import DtwKMeansOptions, GrailOptions, KShapeOptions, ModelOptions
from tsdb.mining.population import Floats, Population, Prepare
from tsdb.runner import Progress

Columns = tuple[NDArray[Any], ...]  # Each has a number or a vector for every series.


class Fit(Protocol):
    """A fitted model: a dataclass of its options, its arrays and its figures, which is all that is stored."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    @property
    def options(self) -> ModelOptions: ...

    @property
    def rows(self) -> int:
        """How many it was fitted on."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The length and channels of the series that it takes."""

    @property
    def comparisons(self) -> int:
        """With how many series `apply` compares each."""

    @staticmethod
    def preparer(options: Any) -> Prepare:
        """What puts raw (rows, length, channels) in the form that the other methods take."""

    @staticmethod
    def of(population: Population, options: Any, report: Progress) -> "Fit": ...

    def apply(self, series: Floats) -> Columns:
        """The columns of its kind."""


class Clustering(Fit, Protocol):
    """A fit whose first column is the cluster."""

    @property
    def centroids(self) -> Floats: ...

    def distances_to(self, others: Floats) -> Callable[[Floats], Floats]:
        """A function from series to their matrix of distances to `others`."""


class ModelKind(NamedTuple):
    name: str  # Of its virtual table module, and as it is stored.
    options: type[ModelOptions]
    load: Callable[[], type[Fit]]  # Imports its class, and with it its kernels.
    columns: dict[str, str]  # The SQL types of its table's columns after id. A BLOB is a vector.
    axes: dict[str, tuple[str, ...]]  # The names under which tsdb_models lists its arrays' sizes.
    depends_on_order: bool = False  # Rows must then be read by id, which is slower.
    any_lengths: bool = False  # Its arrays of series, centroids too, are then padded with NaN.
    stores_vectors: bool = False  # Otherwise a row's columns are computed whenever they are read.
    # For a `Clustering`, SQL for a member's `series` as it is drawn beside its `:centroid`,
    # given how the model does `:normalize`.
    member_sql: str | None = None
    # The series that a fit holds, as the centroids of a `Clustering` with the option k and a distance for
    # its second column. Only those that give a deleted row away are then derived again, not the whole fit.
    exemplars: Callable[[Any], Clustering] | None = None
    grows_from_a_row: bool = False  # A centroid then keeps that row's own wiggles, however many it averages.

    @property
    def clusters(self) -> bool:
        """Whether it is a `Clustering`, and so has NAME_predict, NAME_centroids and NAME_silhouette."""
        return "cluster" in self.columns


def _kshape() -> type[Fit]:
    from tsdb.mining.kshape import KShape

    return KShape


def _grail() -> type[Fit]:
    from tsdb.mining.grail import Grail

    return Grail


def _landmarks(model: Any) -> Clustering:
    from tsdb.mining.kshape import KShape

    options = KShapeOptions(len(model.landmarks), n_init=1, seed=model.options.seed)
    return KShape(options, model.landmarks, model.rows, 0.0, 0)


def _dtw_kmeans() -> type[Fit]:
    from tsdb.mining.dtw_kmeans import DtwKMeans

    return DtwKMeans


KSHAPE = ModelKind(
    "kshape",
    KShapeOptions,
    _kshape,
    columns={"cluster": "INTEGER", "distance": "REAL", "shift": "INTEGER"},
    axes={"centroids": ("k", "length", "channels")},
    member_sql="sbd_align(:centroid, series)",
    exemplars=lambda model: model,
)
GRAIL = ModelKind(
    "grail",
    GrailOptions,
    _grail,
    columns={"vector": "BLOB"},
    axes={"landmarks": ("landmarks", "length", "channels"), "projection": ("landmarks", "dims")},
    depends_on_order=True,  # A sketch does, whereas k-Shape's sums are exact in any order.
    stores_vectors=True,
    exemplars=_landmarks,
)
DTW_KMEANS = ModelKind(
    "dtw_kmeans",
    DtwKMeansOptions,
    _dtw_kmeans,
    columns={"cluster": "INTEGER", "distance": "REAL"},
    axes={"centroids": ("k", "length", "channels")},
    any_lengths=True,
    member_sql="ts_znorm(series, :normalize)",
    grows_from_a_row=True,
    exemplars=lambda model: model,
)
KINDS = {kind.name: kind for kind in (KSHAPE, GRAIL, DTW_KMEANS)}


def kind_of(options: ModelOptions) -> ModelKind:
    (kind,) = (kind for kind in KINDS.values() if type(options) is kind.options)
    return kind
