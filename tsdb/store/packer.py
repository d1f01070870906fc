"""Until the search imports these from their new home."""

from tsdb.store.writing.packer import Draft, by_class, draft_pages, pack_page

__all__ = ["Draft", "by_class", "draft_pages", "pack_page"]
