"""Until the search imports these from their new homes."""

from tsdb.store.parts.pages import live_mask
from tsdb.store.writing.runs import buffered, list_runs
from tsdb.store.writing.runs import layouts_of as shapes_of

__all__ = ["buffered", "list_runs", "live_mask", "shapes_of"]
