"""k-Shape, DTW k-means, GRAIL and exact DTW search on Apache Spark: the extra sqlite-tsdb[spark].

Executors run the block steps that one machine runs, and the driver merges their results.
"""

try:
    import pyarrow  # noqa: F401
    import pyspark  # noqa: F401
except ImportError as error:
    raise ImportError(f"tsdb.spark needs {error.name}: pip install 'sqlite-tsdb[spark]'") from None

from tsdb.spark.models import Model, fit_dtw_kmeans, fit_grail, fit_kshape, load_model
from tsdb.spark.shards import Match, dtw_find, dtw_knn, write_shards

__all__ = [
    "Match",
    "Model",
    "dtw_find",
    "dtw_knn",
    "fit_dtw_kmeans",
    "fit_grail",
    "fit_kshape",
    "load_model",
    "write_shards",
]
