"""Generated and public data for the tools. Public data is read from a folder that the user names."""

from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tsdb

RECORDINGS = {
    "ecg": "mitdb100_MLII",
    "ecg-v5": "mitdb100_V5",
    "icu": "mimic_3975656_0006_V",
    "seismic": "seismic_BW_KW1_EHZ",
}
_IRREGULAR = {"DodgerLoopDay", "GesturePebbleZ1", "PickupGestureWiimoteZ"}  # Gaps, or unequal lengths.


def walks(count: int, length: int = 256, seed: int = 0, dtype: Any = np.float64) -> NDArray[Any]:
    steps = np.random.default_rng(seed).standard_normal((count, length), dtype)
    return np.cumsum(steps, axis=1, out=steps)


def noise(count: int, length: int = 256, seed: int = 0, dtype: Any = np.float64) -> NDArray[Any]:
    return np.random.default_rng(seed).standard_normal((count, length), dtype)


def recording(data: Path, name: str) -> NDArray[np.float64]:
    return np.load(data / "long" / f"{RECORDINGS[name]}.npy").astype(np.float64)


def ucr_names(data: Path) -> list[str]:
    """The UCR sets whose rows are whole and of one length."""
    return sorted({folder.name for folder in (data / "ucr").iterdir()} - _IRREGULAR)


def load_split(con: tsdb.Connection, data: Path, name: str, **settings: Any) -> None:
    """Load a UCR or UEA set as the collections `train` and `test`, created with these options."""
    from tsdb.files.load import load  # DuckDB is slow to import, and most benchmarks have no use for it.
    from tsdb.files.source import LoadOptions

    folder, suffix = (data / "ucr", "tsv") if (data / "ucr" / name).is_dir() else (data / "uea", "ts")
    for part in "train", "test":
        load(con, part, [str(folder / name / f"{name}_{part.upper()}.{suffix}")], LoadOptions(), settings)


def split(data: Path, name: str) -> list[tuple[Any, NDArray[Any]]]:
    """A set's training and test (series, labels). The series are one array if their lengths are equal."""
    parts = []
    with closing(tsdb.connect(":memory:")) as con:
        load_split(con, data, name)
        for part in "train", "test":
            series, labels = zip(*con.execute(f"SELECT series, label FROM {part}"))
            parts.append((np.array(series) if len(set(map(len, series))) == 1 else series, np.array(labels)))
    return parts


def standardized(rows: NDArray[Any]) -> NDArray[Any]:
    """Each row z-normalised, for peers that expect it. A constant row becomes zeros."""
    centred = rows - rows.mean(axis=1, keepdims=True)
    deviations = centred.std(axis=1, keepdims=True)
    return np.divide(centred, deviations, out=centred, where=deviations > 0)
