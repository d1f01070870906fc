"""Changing a collection: rows go to the write buffer, are packed into pages, and are written as runs."""
