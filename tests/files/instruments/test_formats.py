"""Files that each library writes, against what the same library reads from them."""

import os
import sys
from contextlib import closing
from datetime import date, datetime, time
from pathlib import Path

import edfio
import h5py
import nptdms
import numpy as np
import pytest
import scipy.io
import soundfile
import wfdb

import tsdb
from tsdb.files.instruments import recording


@pytest.fixture(autouse=True)
def in_several_pieces(monkeypatch):
    monkeypatch.setattr(recording, "_PIECE_VALUES", 250)


def stored(columns="first_time, step", collection="c"):
    """The columns of each row, and each row's series."""
    with closing(tsdb.connect("x.db")) as con:
        rows = con.execute(f"SELECT {columns}, series FROM {collection} ORDER BY id").fetchall()
    return [row[:-1] for row in rows], [row[-1] for row in rows]


def write_record(name, counts, names=("II", "V"), **more):
    size = len(names)
    scales = {"fmt": ["16"] * size, "adc_gain": [200.0] * size, "baseline": [7] * size}
    wfdb.wrsamp(name, 360, ["mV"] * size, list(names), d_signal=counts, **scales, **more)


def test_a_wfdb_record_with_its_annotations(run, rng):
    start = {"base_date": date(2020, 2, 3), "base_time": time(4, 5, 6)}
    write_record("r", rng.integers(-999, 999, (900, 2)), **start)
    wfdb.wrann("r", "atr", np.array([0, 451, 899]), ["+", "V", "N"], aux_note=["(N", "", ""])
    wfdb.wrann("r", "qrs", np.array([450]), ["N"])
    assert "added 3 annotations" in run("load x.db c r.hea --set patient=007")
    assert "nothing is new" in run("load x.db c ./r.dat --set patient=007")
    assert "added 1 annotation " in run("load x.db c r.qrs --set patient=007")
    columns, (series,) = stored("source, signal, unit, patient, first_time, step")
    assert columns == [("r.hea", "II, V", "mV", "007", "2020-02-03 04:05:06", 1 / 360)]
    assert np.array_equal(series, wfdb.read_record("r", layout="uniform").signals.values)
    assert run.rows("SELECT id, position, label, note, annotator FROM c_annotations ORDER BY rowid") == [
        (1, 0, "+", "(N", "atr"),
        (1, 451, "V", None, "atr"),
        (1, 899, "N", None, "atr"),
        (1, 450, "N", None, "qrs"),
    ]


def test_invalid_samples_are_filled_or_split_the_row_and_annotations_follow(run, rng):
    counts = rng.integers(-999, 999, (900, 2))
    counts[100, 1] = counts[400:500, 0] = -32768
    write_record("r", counts)
    wfdb.wrann("r", "atr", np.array([399, 450, 510]), ["N"] * 3)
    said = run("load x.db c r.hea")
    assert all(note in said for note in ("skipped 101 readings", "filled 1 value", "split at 1 gap", "1970"))
    (_, (second,)), (before, after) = stored("first_time")
    expected = wfdb.read_record("r", layout="uniform").signals.values
    assert second == "1970-01-01 00:00:01.388889" and np.array_equal(after, expected[500:])
    assert np.allclose(before[100], (expected[99] + expected[101]) / 2) and len(before) == 400
    assert run.rows("SELECT id, position FROM c_annotations ORDER BY time") == [
        (1, 399),
        (None, None),
        (2, 10),
    ]


def test_differences_and_frames_of_several_samples_are_read_in_pieces(run, rng):
    Path("r.dat").write_bytes(rng.integers(-9, 9, 1800, np.int8).tobytes())
    Path("r.hea").write_text("r 2 100 600\nr.dat 8x2 200 8 0 5 0 0 fast\nr.dat 8 200 8 0 7 0 0 slow\n")
    run("load x.db c r.hea --by signal")
    columns, series = stored("step")
    assert columns == [(0.005,), (0.01,)]
    assert all(map(np.array_equal, series, wfdb.read_record("r", layout="expanded").signals.values))


def test_segments_with_a_gap_and_a_signal_that_comes_and_goes(run, rng):
    write_record("a", rng.integers(-999, 999, (300, 2)))
    write_record("b", rng.integers(-999, 999, (200, 1)), ["V"])
    Path("lay.hea").write_text("lay 2 360 0\n~ 0 200/mV 16 0 0 0 0 II\n~ 0 200/mV 16 0 0 0 0 V\n")
    Path("m.hea").write_text("m/5 2 360 1160\nlay 0\na 300\nb 200\n~ 360\na 300\n")
    run("load x.db c m.hea --value v")
    whole = wfdb.read_record("m", layout="uniform").signals.values
    starts, (first, second) = stored("first_time")
    assert np.array_equal(first, whole[:500, 1]) and np.array_equal(second, whole[860:, 1])
    assert "skipped 200 readings" in run("load x.db d m.hea")
    assert stored("first_time", "d")[0] == starts


def test_channels_of_different_rates_are_never_mixed(run, rng):
    signals = [
        edfio.EdfSignal(rng.normal(size=4 * rate), rate, label=label, physical_dimension="uV")
        for label, rate in [("EEG 1", 100), ("Resp", 10), ("EEG 2", 100)]
    ]
    edfio.Edf(signals).write("a.edf")
    assert "'EEG 1' (100 Hz, 400 samples, uV), Resp (10 Hz" in run.fails("load x.db c a.edf")
    assert "nothing is called 'ECG'; it has 'EEG 1'" in run.fails("load x.db c a.edf --value ECG")
    run("load x.db c a.edf --value 3 eeg1")
    run("load x.db d a.edf --by signal")
    expected = [signal.data for signal in edfio.read_edf("a.edf").signals]
    assert np.array_equal(stored()[1][0].T, expected[::-2])
    columns, series = stored("signal, step", "d")
    assert columns == [("EEG 1", 0.01), ("Resp", 0.1), ("EEG 2", 0.01)]
    assert all(map(np.array_equal, series, expected))


@pytest.mark.parametrize(
    ("name", "kind", "signal", "read"),
    [
        ("a.edf", edfio.Edf, edfio.EdfSignal, edfio.read_edf),
        ("a.BDF", edfio.Bdf, edfio.BdfSignal, edfio.read_bdf),
    ],
)
def test_edf_and_bdf_with_a_gap_between_their_records(run, rng, name, kind, signal, read):
    notes = [edfio.EdfAnnotation(1.5, 0.25, "spike")]
    began = {"recording": edfio.Recording(startdate=date(2021, 7, 1)), "starttime": time(22, 0)}
    kind([signal(rng.normal(size=600), 100, label="x")], annotations=notes, **began).write(name)
    data = Path(name).read_bytes().replace(b"DF+C", b"DF+D")
    for old, new in (b"5", b"9"), (b"4", b"8"):
        data = data.replace(b"+" + old + b"\x14\x14", b"+" + new + b"\x14\x14")
    Path(name).write_bytes(data)
    assert "split at 1 gap" in run(f"load x.db c {name} --timezone Europe/Berlin")
    columns, series = stored()
    assert columns == [("2021-07-01 20:00:00", 0.01), ("2021-07-01 20:00:08", 0.01)]
    assert np.array_equal(np.concatenate(series), read(name).signals[0].data)
    assert run.rows("SELECT id, position, time, duration, label FROM c_annotations") == [
        (1, 150, "2021-07-01 20:00:01.500000", 0.25, "spike")
    ]


def test_a_file_of_annotations_alone_can_be_put_to_a_recording(run, rng):
    edfio.Edf([edfio.EdfSignal(rng.normal(size=600), 100, label="x")]).write("night.edf")
    edfio.Edf([], annotations=[edfio.EdfAnnotation(2, 30, "W")]).write("stages.edf")
    run("load x.db c night.edf")
    assert "only annotations" in run("load x.db c stages.edf --set source=night.edf")
    assert run.rows("SELECT id, position, label FROM c_annotations") == [(1, 200, "W")]


@pytest.mark.parametrize(("name", "rate"), [("a.wav", 44100), ("a.flac", 192000), ("b.wav", 480_000)])
def test_sound_keeps_every_sample_at_steps_that_are_no_whole_microseconds(run, rng, name, rate):
    soundfile.write(name, rng.uniform(-1, 1, (40_000, 2)), rate, "PCM_24")
    with closing(tsdb.connect("x.db")) as con, con:
        con.load("c", name, start=datetime(2024, 1, 1), set={"machine": 7})
    columns, (series,) = stored("machine, first_time, step")
    assert columns == [(7, "2024-01-01 00:00:00", 1 / rate)]
    assert np.array_equal(series, soundfile.read(name)[0])


def test_a_step_too_fine_for_times_loses_no_sample(run, rng):
    soundfile.write("a.wav", rng.uniform(-1, 1, 3000), 768_000)
    assert "stored no times" in run("load x.db c a.wav")
    assert np.array_equal(stored("source")[1][0], soundfile.read("a.wav")[0])


def test_files_of_one_name_stay_apart_unless_they_are_named_as_one_sensor(run):
    for folder, value in ("a", 0.25), ("b", 0.5):
        Path(folder).mkdir()
        soundfile.write(f"{folder}/x.wav", np.full(100, value), 100)
    run("load x.db c a/x.wav b/x.wav")
    assert stored("source")[0] == [("a/x.wav",), ("b/x.wav",)]
    run("sql x.db", "CREATE VIRTUAL TABLE d USING tsdb(name, timed=true)")
    assert "d has no column source" in run.fails("load x.db d a/x.wav")
    run("load x.db d a/x.wav --set name=pump")
    assert "--set or --start" in run.fails("load x.db d b/x.wav --set name=pump")
    run("load x.db d b/x.wav --set name=pump --start 1970-01-01T00:00:01")
    assert stored("name", "d")[1][0].tolist() == [0.25] * 100 + [0.5] * 100


def test_tdms_in_segments_with_a_scale(run, rng):
    scale = {"NI_Number_Of_Scales": 1, "NI_Scale[0]_Scale_Type": "Linear", "unit_string": "g"}
    scale |= {"NI_Scale[0]_Linear_Slope": 0.5, "NI_Scale[0]_Linear_Y_Intercept": 1.0}
    timing = {"wf_increment": 0.001, "wf_start_time": datetime(2022, 1, 2), "wf_start_offset": 0.5}
    with nptdms.TdmsWriter("a.tdms") as writer:
        for part in range(2):
            stamps = np.datetime64("2023-01-01", "us") + np.arange(3 * part, 3 * part + 3) * 10**6
            counts = rng.integers(-99, 99, 300, np.int16)
            writer.write_segment(
                [
                    nptdms.ChannelObject("rig", "x", counts, scale | timing),
                    nptdms.ChannelObject("log", "when", stamps),
                    nptdms.ChannelObject("log", "level", np.arange(3.0)),
                ]
            )
    assert "log/level (6 samples), rig/x (1000 Hz, 600 samples, g)" in run.fails("load x.db c a.tdms")
    assert "log/when holds times" in run.fails("load x.db c a.tdms --value log")
    run("load x.db c a.tdms --value x")
    run("load x.db c a.tdms --time when --value level")
    columns, (first, second) = stored("unit, first_time, step")
    assert columns == [("g", "2022-01-02 00:00:00.500000", 0.001), (None, "2023-01-01 00:00:00", 1)]
    assert np.array_equal(first, nptdms.TdmsFile("a.tdms")["rig"]["x"][:])
    assert second.tolist() == [0, 1, 2] * 2


def write_arrays(name, arrays):
    if name == "old.mat":
        return scipy.io.savemat(name, arrays)
    with h5py.File(name, "w", userblock_size=512) as file:
        for path, array in arrays.items():
            for key, value in array.items() if isinstance(array, dict) else [("", array)]:
                file[f"{path}/{key}".strip("/")] = np.atleast_2d(value).T if name == "new.mat" else value
    if name == "new.mat":
        with open(name, "r+b") as file:
            file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


@pytest.mark.parametrize(("signals", "expected"), [("a.dat", [2, 4, 8]), ("a.mat", [1, 2, 4])])
def test_a_mat_file_belongs_to_a_header_only_if_that_names_it(run, signals, expected):
    scipy.io.savemat("a.mat", {"val": np.array([[2, 4, 8]], np.int16)}, format="4")
    Path("a.hea").write_text(f"a 1 100 3\n{signals} 16+24 2/mV\n")
    run("load x.db c a.mat")
    assert stored("id")[1][0].tolist() == expected


@pytest.mark.parametrize("name", ["a.h5", "old.mat", "new.mat"])
def test_named_arrays(run, rng, name):
    table, many, seconds = rng.normal(size=(3, 400)), rng.normal(size=(70, 80)), np.arange(400) / 4
    write_arrays(name, {"run": {"acc": table, "Fs": 50.0}, "beats": many, "t": seconds})
    assert (
        "choose with --value among" in (message := run.fails(f"load x.db c {name}")) and "run/acc" in message
    )
    assert "took run/Fs = 50" in run(f"load x.db c {name} --value acc")
    assert stored()[0] == [("1970-01-01 00:00:00", 0.02)] and np.array_equal(stored()[1][0], table.T)
    run(f"load x.db d {name} --time t --value acc:2 --start 2024-05-06")
    columns, (series,) = stored("signal, first_time, step", "d")
    assert columns == [("run/acc:2", "2024-05-06 00:00:00", 0.25)] and np.array_equal(series, table[1])
    assert "or --length N" in run.fails(f"load x.db e {name} --value beats")
    run(f"load x.db e {name} --value beats --length 80")
    assert np.array_equal(stored("source", "e")[1], many)
    assert "no rate" in run(f"load x.db f {name} --value t")


def test_hdf5_gives_its_fields_and_nothing_that_is_not_in_the_file(run):
    Path("other.bin").write_bytes(bytes(range(80)))
    with h5py.File("a.h5", "w") as file:
        file["log"] = np.array([(n, -999 if n == 2 else n) for n in range(5)], [("t", "i4"), ("v", "f4")])
        file.create_dataset("outside", (80,), "u1", external=[("other.bin", 0, 80)])
        file.create_dataset("unwritten", (10**12,), "f8", chunks=(1000,))
    assert (
        "among log/t (5), log/v (5)" in (message := run.fails("load x.db c a.h5"))
        and "outside" not in message
    )
    assert "left out unwritten" in run("load x.db c a.h5 --value v --step 2s --missing -999")
    assert run.rows("SELECT step, series FROM c") == [(2, [0, 1, 2, 3, 4])]


@pytest.mark.parametrize("name", ["a.hea", "a.edf", "a.bdf", "a.wav", "a.flac", "a.h5", "a.mat", "a.tdms"])
def test_a_file_that_is_not_what_its_name_says_is_refused(run, rng, name):
    assert "it cannot be read as" in run.refuses(rng.bytes(3000), name=name)


@pytest.mark.parametrize("name", ["a.edf", "a.wav", "a.tdms", "a.flac", "a.dat"])
def test_a_file_that_is_cut_short_does_not_pass_for_whole(run, rng, name):
    values = rng.uniform(-1, 1, 9000)
    edfio.Edf([edfio.EdfSignal(values, 100)]).write("a.edf")
    soundfile.write("a.wav", values, 100)
    soundfile.write("a.flac", values, 8000)
    write_record("a", (values[:, None] * 999).astype(int), ["II"])
    with nptdms.TdmsWriter("a.tdms") as writer:
        writer.write_segment([nptdms.ChannelObject("g", "x", values)])
    cut = Path(name).read_bytes()[:-4001]
    if name in ("a.flac", "a.dat"):
        assert name in run.refuses(cut, name=name)
    else:
        assert ("cut short" if name == "a.wav" else "warns") in run.load(cut, name=name)


def test_a_missing_library_is_named_with_its_extra(run, monkeypatch):
    monkeypatch.delitem(sys.modules, "tsdb.files.instruments.edf", raising=False)
    monkeypatch.setitem(sys.modules, "edfio", None)
    assert "pip install 'sqlite-tsdb[edf]'" in run.refuses(b"0", name="a.edf")


@pytest.mark.parametrize("name", ["a.png", "a.dat", "a"])
def test_any_other_binary_file_is_a_kind_that_is_not_read(run, rng, name):
    message = run.refuses(rng.bytes(3000), name=name)
    assert "a kind that tsdb does not read" in message and "--encoding" not in message


def test_a_folder_may_have_any_name(run, rng):
    folder = Path("a [1]*" if os.name == "posix" else "a [1]")
    write_record("r", rng.integers(-9, 9, (9, 2)))
    folder.mkdir()
    for name in "r.hea", "r.dat":
        Path(name).rename(folder / name)
    assert "9 points" in run("load x.db c", str(folder / "r.hea"))


def test_a_packed_data_set_is_stored_in_its_units(run):
    with h5py.File("a.h5", "w") as file:
        file["heat"] = np.array([0, 2, -32767, 6], np.int16)
        file["heat"].attrs.update(
            scale_factor=0.5, add_offset=[270.0], _FillValue=np.int16(-32767), units="K"
        )
    assert "applied the attributes scale_factor" in run("load x.db c a.h5 --step 1h")
    columns, (series,) = stored("unit")
    assert (columns, series.tolist()) == ([("K",)], [270, 271, 272, 273])
