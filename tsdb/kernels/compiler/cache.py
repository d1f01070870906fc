"""A disk cache of compiled kernels that survives edits, damage and read-only installs.

numba's own cache misses an edit to a callee in another file, fails without a writable folder
beside the source, and trusts whatever it reads. Here each compiled signature is one checksummed
file, named by a hash of everything that shaped it and replaced atomically.

A frozen application carries such files, for several levels of processor, and those are tried first.
"""

import os
import pickle
import re
import sys
import tempfile
import threading
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
import xxhash
from numba.core import compiler, serialize
from numba.core.runtime import rtsys

from tsdb.kernels.compiler.processors import VECTOR_BYTES, features_of, runnable_levels
from tsdb.kernels.compiler.sources import ROOT, is_ours, sources_of
from tsdb.runner import poll_task

CARRIED = "tsdb/kernels/compiled"  # Where a frozen application has them.

_CHECKSUM_BYTES = 16
_OUR_FILES = re.compile(r"\w+-[0-9a-f]{32}(\.claim)?")
_KEPT_SECONDS, _KEPT_BYTES = 30 * 24 * 3600, 128 << 20  # Since its last use; in all.
# A process renews its claim for as long as it lives. No kernel takes as long as the longest wait.
_RENEWAL_SECONDS, _CLAIM_SECONDS, _LONGEST_WAIT_SECONDS, _POLL_SECONDS = 0.5, 3, 120, 0.02


def cache_folder() -> Path:
    if chosen := os.environ.get("TSDB_CACHE_DIR"):
        return Path(chosen)
    if sys.platform == "win32":
        base = os.environ.get("LOCALAPPDATA") or "~/AppData/Local"
    elif sys.platform == "darwin":
        base = "~/Library/Caches"
    else:
        base = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(base).expanduser() / "sqlite-tsdb"


class DiskCache:
    """A file that is missing, damaged or cannot be written only costs a compilation.

    Any other failure means that numba has changed beneath us, and is raised.
    """

    def __init__(self, function: Any) -> None:
        self._name = function.__name__
        self._origin = None
        # Read now, as an upgrade may replace the files before the first call. Only tsdb's imports are
        # followed, and kernels that one function makes differ only in their closures, so no others are kept.
        with suppress(OSError):
            if is_ours(function.__module__) and not function.__closure__:
                self._origin = function.__module__, function.__qualname__, sources_of(function.__module__)

    def load(self, kinds: Any, context: Any) -> Any:
        if not (payload := self._carried(kinds, context)) and (path := self.path(kinds, context)):
            payload = _read(path)
            with suppress(OSError):
                os.utime(path)  # So that it is not pruned.
        if not payload:
            return None
        rtsys.initialize(context)  # numba's own cache loads the whole compiler here, doubling start-up time.
        return compiler.CompileResult._rebuild(context, *pickle.loads(payload))

    def save(self, kinds: Any, result: Any) -> None:
        path = self.path(kinds, result.target_context)
        if not path or result.library.has_dynamic_globals:  # Those are this process's addresses.
            return
        packed = zlib.compress(serialize.dumps(result._reduce()), 1)
        with suppress(OSError):
            with tempfile.TemporaryDirectory(dir=path.parent) as folder:
                draft = Path(folder, path.name)
                draft.write_bytes(xxhash.xxh3_128_digest(packed) + packed)
                draft.replace(path)
            prune(path.parent)

    @contextmanager
    def claim(self, kinds: Any, context: Any) -> Iterator[bool]:
        """Wait for any other process that is compiling this, and then have others wait for us.

        It gives whether the cache can be written. A claim only saves work, so a race for it does no harm.
        """
        path = self.path(kinds, context)
        if not path or not _take(claim := _claim_on(path)):
            yield False
            return
        done = threading.Event()
        renewer = threading.Thread(target=_renew, args=(claim, done), name="tsdb-claim", daemon=True)
        with suppress(RuntimeError):  # Python is exiting.
            renewer.start()
        try:
            yield True
        finally:
            done.set()
            if renewer.is_alive():
                renewer.join()
            with suppress(OSError):
                claim.unlink()

    def is_claimed(self, kinds: Any, context: Any) -> bool:
        path = self.path(kinds, context)
        return path is not None and _is_held(_claim_on(path))

    def is_wanted(self, kinds: Any, context: Any) -> bool:
        """Whether no process has compiled this or is doing so."""
        path = self.path(kinds, context)
        return path is not None and not _is_held(_claim_on(path)) and not path.exists()

    def path(self, kinds: Any, context: Any) -> Any:
        """The file in the user's cache, or None if there can be none."""
        try:
            return self._origin and cache_folder() / self._file_name(kinds, *context.codegen().magic_tuple())
        except RuntimeError:  # The user has no home folder.
            return None

    def _carried(self, kinds: Any, context: Any) -> bytes | None:
        if self._origin and (ROOT / CARRIED).is_dir():
            triple = context.codegen().magic_tuple()[0]
            for level in runnable_levels():
                if payload := _read(
                    ROOT / CARRIED / self._file_name(kinds, triple, level, features_of(level))
                ):
                    return payload
        return None

    def _file_name(self, kinds: Any, triple: str, processor: str, features: str) -> str:
        # The rest of a triple may be the version of the system that is running.
        target = triple.partition("-")[0], sys.platform, processor, features, VECTOR_BYTES
        tools = numba.__version__, llvmlite.__version__, np.__version__, sys.version, numba.config.BOUNDSCHECK
        key = xxhash.xxh3_128_hexdigest(repr((self._origin, kinds, target, tools)).encode())
        return f"{self._name}-{key}"


def _read(path: Path) -> bytes | None:
    with suppress(OSError):
        stored = path.read_bytes()
        if stored[:_CHECKSUM_BYTES] == xxhash.xxh3_128_digest(packed := stored[_CHECKSUM_BYTES:]):
            return zlib.decompress(packed)
    return None


def prune(folder: Path) -> None:
    """Delete entries that have long been unused, and the least lately used if there are too many."""
    entries = []
    for entry in os.scandir(folder):
        with suppress(OSError):  # Another process is pruning too.
            if _OUR_FILES.fullmatch(entry.name):
                entries.append((entry.stat().st_mtime, entry.stat().st_size, entry.path))
    total, oldest = 0, time.time() - _KEPT_SECONDS
    for used, size, path in sorted(entries, reverse=True):
        total += size
        if total > _KEPT_BYTES or used < oldest:
            with suppress(OSError):
                os.unlink(path)


def _claim_on(path: Path) -> Path:
    return path.with_suffix(".claim")


def _is_held(claim: Path) -> bool:
    try:
        return abs(time.time() - claim.stat().st_mtime) < _CLAIM_SECONDS
    except OSError:
        return False


def _take(claim: Path) -> bool:
    deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
    while _is_held(claim) and time.monotonic() < deadline:
        poll_task()
        time.sleep(_POLL_SECONDS)
    try:
        claim.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        claim.touch()
    except OSError:
        return False
    return True


def _renew(claim: Path, done: threading.Event) -> None:
    while not done.wait(_RENEWAL_SECONDS):
        with suppress(OSError):
            os.utime(claim)
