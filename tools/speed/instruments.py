"""A day of two ECG leads in each instrument's format, loaded beside its own library's reading of it.

Each side is a process of its own, timed from start to exit.
"""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from tools.speed.files import run_python
from tools.speed.harness import Bench, Result

RATE = 360
_READERS = {
    "hea": ("wfdb", "wfdb.read_record(path, layout='uniform').signals.values"),
    "edf": ("edfio", "[signal.data for signal in edfio.read_edf(path).signals]"),
    "flac": ("soundfile", "soundfile.read(path)"),
    "wav": ("soundfile", "soundfile.read(path)"),
    "h5": ("h5py", "h5py.File(path)['ecg'][()].astype(float)"),
    "mat": ("scipy.io", "scipy.io.loadmat(path)['ecg'].astype(float)"),
    "tdms": ("nptdms", "[c[:].astype(float) for c in nptdms.TdmsFile.read(path)['ecg'].channels()]"),
}


def cases(bench: Bench) -> Iterator[Result]:
    for suffix, (library, reading) in _READERS.items():
        if bench.wants(name := f"load: a day as .{suffix}"):
            with TemporaryDirectory() as folder:
                write(path := Path(folder, f"day.{suffix}"), bench.scaled(86_400))
                ours = run_python("-m", "tsdb", "load", f"{folder}/x.db", "t", str(path))
                theirs = run_python("-c", f"import sys, {library}; path = sys.argv[1]; {reading}", str(path))
            note = f"{library}'s heap is {(theirs.heap or 0) / 1e6:.0f} MB"
            yield Result(name, ours, f"{library} reads it", theirs, note)


def write(path: Path, seconds: int) -> None:
    beats = 300 * np.sin(np.arange(RATE * seconds, dtype=np.float32) / 95) ** 40
    counts = (
        np.random.default_rng(0).integers(-9, 9, (len(beats), 2), np.int16) + beats.astype(np.int16)[:, None]
    )
    leads = ["II", "V"]
    if path.suffix == ".hea":
        import wfdb

        scales = {"fmt": ["212"] * 2, "adc_gain": [200.0] * 2, "baseline": [0] * 2}
        wfdb.wrsamp(path.stem, RATE, ["mV"] * 2, leads, d_signal=counts, write_dir=str(path.parent), **scales)
    elif path.suffix == ".edf":
        import edfio

        signals = [
            edfio.EdfSignal.from_digital(lead.copy(), RATE, physical_range=(-5, 5)) for lead in counts.T
        ]
        edfio.Edf(signals).write(path)
    elif path.suffix == ".h5":
        import h5py

        with h5py.File(path, "w") as file:
            file.create_dataset("ecg", data=counts, compression="gzip").attrs["fs"] = RATE
    elif path.suffix == ".mat":
        import scipy.io

        scipy.io.savemat(path, {"ecg": counts, "fs": RATE}, do_compression=True)
    elif path.suffix == ".tdms":
        import nptdms

        with nptdms.TdmsWriter(path) as writer:
            for part in np.array_split(counts, 1440):
                timing = {"wf_increment": 1 / RATE}
                writer.write_segment(
                    [nptdms.ChannelObject("ecg", *own, timing) for own in zip(leads, part.T)]
                )
    else:
        import soundfile

        soundfile.write(path, counts, RATE)
