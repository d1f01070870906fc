"""What the store needs of the file system."""

import os
from contextlib import suppress

POSIX = os.name == "posix"


def may_write(path: str) -> bool:
    return os.access(path, os.W_OK, effective_ids=os.access in os.supports_effective_ids)


def touch(path: str, like: os.stat_result) -> None:
    """Make an empty file, if there is none, with the permissions of another and where we may its owner."""
    mode = like.st_mode & 0o666 | 0o600
    try:
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, mode))
    except FileExistsError:
        return
    with suppress(OSError):  # Some file systems have neither.
        os.chmod(path, mode)
        if POSIX:
            os.chown(path, like.st_uid if os.geteuid() == 0 else -1, like.st_gid)


def allocate(path: str, size: int) -> None:
    """Give a file real blocks. Writing to a hole through a map is a signal when the disk is full."""
    if hasattr(os, "posix_fallocate"):
        with open(path, "r+b") as file:
            os.posix_fallocate(file.fileno(), 0, size)


def remove(*paths: str) -> None:
    for path in paths:
        with suppress(FileNotFoundError):
            os.remove(path)


def sync_folder(path: str) -> None:
    """Make a file's name durable, where the system lets a folder be opened."""
    if POSIX:
        folder = os.open(os.path.dirname(path) or ".", os.O_DIRECTORY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
