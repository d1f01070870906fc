"""Pictures of series, searches and models.

Each function takes a connection, sees what it has not yet committed, and returns a matplotlib Figure.
That shows itself in a notebook; pyplot never hears of it, so nothing has to be closed.
"""

from importlib.util import find_spec

if not find_spec("matplotlib"):
    raise ModuleNotFoundError(
        "plotting needs matplotlib: pip install matplotlib, or install sqlite-tsdb[plot]", name="matplotlib"
    )

from tsdb.plot.lines import series
from tsdb.plot.models import clusters, projection
from tsdb.plot.profile import discords, motifs
from tsdb.plot.searches import matches, neighbors

__all__ = ["clusters", "discords", "matches", "motifs", "neighbors", "projection", "series"]
