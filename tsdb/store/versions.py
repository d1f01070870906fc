"""Which file formats this release opens: its own, and every one before it."""

from tsdb.errors import DatabaseError

FORMAT = 2  # That of a new database. An older one keeps its own until a collection's rows change.


def check_format(path: str, version: object) -> None:
    """Call this before reading anything else, since a newer format may hold anything."""
    if type(version) is not int or version < 1:
        raise DatabaseError(f"{path} is damaged: {version!r:.40} is no format version")
    if version > FORMAT:
        raise DatabaseError(
            f"{path} has format version {version}, newer than the {FORMAT} that this tsdb reads: upgrade tsdb"
        )
