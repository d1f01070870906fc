"""Until the search imports this from its new home."""

from tsdb.store.values import Pin

__all__ = ["Pin"]
