"""Which adapter reads a file, and what it needs installed."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import NamedTuple

from tsdb.errors import Error, NotSupportedError
from tsdb.files.formats.convert import is_binary
from tsdb.files.instruments.arrays import Arrays
from tsdb.files.instruments.recording import Recording
from tsdb.files.source import Source


class Kind(NamedTuple):
    name: str
    adapter: str  # A module of this package.
    extra: str
    suffixes: tuple[str, ...]

    def opened(self, source: Source) -> Recording | Arrays:
        try:
            adapter = import_module(f"{__package__}.{self.adapter}")
        except ImportError as error:
            remedy = f"run pip install 'sqlite-tsdb[{self.extra}]'"
            raise NotSupportedError(f"{source.name}: reading it needs {error.name}; {remedy}") from None
        with self.failures(source), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)  # Such as that the file is cut short.
            found: Recording | Arrays = adapter.opened(source)
        said = (str(w.message).splitlines()[0] for w in caught if issubclass(w.category, UserWarning))
        source.notes += [f"the {self.name} reader warns: {text}" for text in dict.fromkeys(said)]
        return found

    @contextmanager
    def failures(self, source: Source) -> Iterator[None]:
        """The readers have no errors of their own, and on a damaged file raise whatever they come upon."""
        try:
            yield
        except (Error, MemoryError):
            raise
        except Exception as error:
            cause = (str(error) or type(error).__name__).splitlines()[0]
            raise source.error(f"it cannot be read as {self.name} ({cause:.200})") from error


WFDB = Kind("WFDB", "physionet", "wfdb", (".hea",))
KINDS = (
    WFDB,
    Kind("EDF", "edf", "edf", (".edf", ".rec")),
    Kind("BDF", "edf", "edf", (".bdf",)),
    Kind("WAV", "audio", "audio", (".wav",)),
    Kind("FLAC", "audio", "audio", (".flac",)),
    Kind("HDF5", "hdf5", "hdf5", (".h5", ".hdf5", ".hdf", ".he5")),
    Kind("MAT", "matlab", "mat", (".mat",)),
    Kind("TDMS", "tdms", "tdms", (".tdms",)),
)
_OWN_READERS = ".npy", ".parquet", ".pq", ".xlsx", ".xlsm", ".gz"


def kind_of(source: Source) -> Kind | None:
    """By its suffix. A WFDB record's other files can have any, and are known by the header beside them."""
    suffix = source.path.suffix.lower()
    kind = next((kind for kind in KINDS if suffix in kind.suffixes), None)
    if suffix not in _OWN_READERS and source.path.is_file():
        header = source.path.with_suffix(".hea")
        if kind is None and header.is_file() and (suffix in (".dat", ".atr") or is_binary(source)):
            return WFDB
        if suffix == ".mat" and header.is_file() and os.fsencode(source.path.name) in header.read_bytes():
            return WFDB
    return kind
