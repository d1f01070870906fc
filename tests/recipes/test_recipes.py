from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pytest

from tests.naive import dtw as naive

RECIPES = Path(__file__).parents[2] / "sql"


@pytest.fixture
def run(con, request):
    """Runs the recipe that the test is named after."""
    sql = (RECIPES / f"{request.node.originalname.removeprefix('test_')}.sql").read_text()
    return lambda **parameters: con.execute(sql, parameters).fetchall()


def test_every_recipe_has_its_test():
    assert not [recipe.name for recipe in RECIPES.iterdir() if f"test_{recipe.stem}" not in globals()]


def bumps(rng, count):
    """Two classes that differ in width, in places that vary more than that."""
    labels = np.arange(count) % 2
    offsets = np.arange(24) - rng.uniform(8, 16, (count, 1))
    return np.exp(-((offsets / (1 + labels[:, None])) ** 2)) + rng.normal(0, 0.1, (count, 24)), labels


def fill(con, name, rows, definition="", **columns):
    con.execute(f"CREATE VIRTUAL TABLE {name} USING tsdb({definition})")
    con.insert(name, rows, **columns)


def test_classify(con, rng, run):
    (train, known), (test, hidden) = bumps(rng, 20), bumps(rng, 9)
    fill(con, "train", train, "label, band=3", label=known)
    fill(con, "test", test, "label", label=hidden)
    for band, radius in (0, 0), (None, 3):
        distances = np.array([naive.distances(query, train, radius) for query in test])
        assert run(band=band) == list(zip(range(1, 10), hidden, known[distances.argmin(1)], distances.min(1)))


def test_choose_band(con, rng, run):
    train, labels = bumps(rng, 16)
    train[[1, 4]] = train[0]
    fill(con, "train", train, "label", label=labels)
    scores = []
    for radius in range(5):
        distances = np.array([naive.distances(query, train, radius) for query in train])
        np.fill_diagonal(distances, np.inf)
        scores.append((radius, (labels[distances.argmin(1)] != labels).sum()))
    assert len({wrong for _, wrong in scores}) > 1
    assert run(widest=4) == sorted(scores, key=lambda score: score[::-1])


def test_near_duplicates(con, rng, run):
    beats = rng.normal(size=(30, 20))
    beats[[9, 20]], beats[7] = beats[2], beats[25] + 0.01
    fill(con, "beats", beats, "band=2")
    copies = [(3, 10, 0), (3, 21, 0), (10, 21, 0)]
    assert run(max_distance=0) == copies
    assert run(max_distance=0.1) == [*copies, (8, 26, naive.dtw(beats[7], beats[25], 2))]


SURGE = np.r_[np.linspace(0, 1, 8), np.linspace(1, 0, 32) ** 2]
SENSORS = "CREATE VIRTUAL TABLE sensors USING tsdb(name, timed=true, normalize='zscore', band='10%')"


def minute(count):
    return str(datetime(2024, 3, 1) + timedelta(minutes=int(count)))


def test_happened_before(con, rng, run):
    readings = rng.normal(0, 0.01, (2, 600))
    for sensor, at, size in (0, 50, 9), (1, 200, 2), (0, 400, 5), (1, 500, 9):
        readings[sensor, at : at + 40] += size * (1 + SURGE)
    log = [(name, minute(at), row[at]) for name, row in zip(("pump", "fan"), readings) for at in range(600)]
    con.execute("CREATE TABLE log(sensor, time, value)")
    con.executemany("INSERT INTO log VALUES (?, ?, ?)", log[:100] + log[102:][::-1])
    con.executescript("""
        CREATE VIRTUAL TABLE sensors USING tsdb(name, timed=true, normalize='zscore', band='10%');
        INSERT INTO sensors(name, first_time, step, series)
        SELECT sensor, min(time), 60, ts_grid(time, value, 60, 300) FROM log GROUP BY sensor""")
    con.insert("sensors", readings[:, 100:150], name="pump", first_time=["2024-02-01", "2024-04-01"], step=60)
    for from_time in minute(400), "2024-03-01T08:40:00+02:00":
        found = run(name="pump", from_time=from_time, to_time=minute(440), tolerance=0.1)
        assert [match[:3] for match in found] == [
            ("pump", minute(50), minute(90)),
            ("fan", minute(200), minute(240)),
        ]


@pytest.mark.parametrize("size", [7, 100])
def test_alerts(con, rng, run, size):
    """Top-ups cut most of the events, two of which come back to back. The fan's arrive late."""
    readings = dict(zip(("pump", "fan"), rng.normal(0, 0.01, (2, 600))))
    events = [("dip", "fan", 290), ("surge", "fan", 20), ("surge", "pump", 180), ("surge", "pump", 222)]
    shapes = {"surge": SURGE, "dip": -SURGE[::-1]}
    for pattern, sensor, at in events:
        readings[sensor][at : at + 40] += 3 * shapes[pattern]
    con.executescript(f"""{SENSORS}; CREATE TABLE patterns(name, shape, tolerance);
        CREATE TABLE alerts(pattern, sensor, start_time, stop_time, difference,
                            UNIQUE (pattern, sensor, stop_time))""")
    con.executemany("INSERT INTO patterns VALUES (?, ?, 0.1)", shapes.items())
    reported = []
    for first in range(0, 700, size):
        for sensor, start in ("pump", first), ("fan", first - size):
            if 0 <= start < 600:
                values = readings[sensor][start : start + size]
                con.add_readings(
                    "sensors", [minute(start + at) for at in range(len(values))], values, name=sensor
                )
                reported += (new := run(since=minute(start)))
                assert all(minute(start) < stop <= minute(start + size) for *_, stop, _ in new)
    assert run(since=None) == []
    assert len(reported) == len(events)
    for (*names, at), (pattern, sensor, start, *_) in zip(events, sorted(reported)):
        assert [pattern, sensor] == names and minute(at - 6) <= start <= minute(at + 6)


def test_elsewhere(con, rng, run):
    readings = rng.normal(0, 0.01, (3, 300))
    for row, at, size in (0, 20, 1), (1, 100, 9), (1, 140, 3), (2, 100, 6):
        readings[row, at : at + 40] += size * SURGE
    con.execute(SENSORS)
    times = [minute(-1000), minute(0), minute(0)]  # The pump has two rows, either side of a gap.
    con.insert("sensors", readings, name=["pump", "pump", "fan"], first_time=times, step=[60] * 3)
    found = run(name="pump", from_time=minute(100), to_time=minute(140), k=3)
    assert [name for name, *_ in found] == ["fan", "pump", "pump"]
    assert all(minute(at - 3) <= match[1] <= minute(at + 3) for match, at in zip(found, (100, 140, -980)))


def test_gestures(con, rng, run):
    def perform(turns, length, noise=0.0):
        angle = np.linspace(0, 2 * np.pi * turns, length)
        return np.c_[np.cos(angle), np.sin(angle), 0 * angle] + rng.normal(0, noise, (length, 3))

    fill(con, "gestures", [], "name, channels=3, normalize='shared', band='10%'")
    assert run(gesture=perform(1, 30), tolerance=0.5) == []
    templates = [perform(1, 40), perform(-1, 90), perform(2, 60)]
    con.insert("gestures", templates, name=["left", "right", "twice"])
    for length in 25, 400:
        gesture = 9 * perform(-1, length, 0.05)
        distance = naive.dtw(naive.znorm(gesture, "shared"), naive.znorm(templates[1], "shared"), "10%")
        assert run(gesture=gesture, tolerance=0.5) == [
            ("right", 2, pytest.approx(distance / (3 * max(length, 90)) ** 0.5))
        ]
        assert run(gesture=perform(-3, length, 0.05), tolerance=0.5) == []


def test_bound_quality(con, rng, run):
    walks = rng.normal(size=(15, 20)).cumsum(axis=1)
    fill(con, "queries", walks[:3])
    fill(con, "candidates", walks[3:])
    queries, candidates = np.split(np.array(list(map(naive.znorm, walks))), [3])
    distances = np.array([naive.distances(query, candidates, 2) for query in queries])
    found = run(band=2)
    assert len(found) == 4
    for name, tightness, pruning_power in found:
        bound, band = getattr(naive, name.lower()), [2] * (name in ("LB_Keogh", "LB_Improved"))
        bounds = np.array([[bound(query, series, *band) for series in candidates] for query in queries])
        skipped = 0
        for lower, exact in zip(bounds, distances):
            best = np.inf
            for at in np.argsort(lower):
                skipped += lower[at] > best
                best = best if lower[at] > best else min(best, exact[at])
        assert (tightness, pruning_power) == pytest.approx(
            ((bounds / distances).mean(), skipped / bounds.size)
        )


def test_fraction_read(con, rng, run):
    fill(con, "walks", rng.normal(size=(3000, 32)).cumsum(axis=1), "band=3")
    shares = {}
    for strategy in "scan", "index":
        for query in rng.normal(size=(2, 32)).cumsum(axis=1):
            con.execute("SELECT * FROM dtw_knn(?, 1) WHERE strategy = ?", [query, strategy]).fetchall()
        shares[strategy], warped, *_ = run(searches=2)[0]
        assert 0 < warped <= shares[strategy]
    assert shares["index"] < 0.5 < shares["scan"] == 1


def test_cut_beats(con, rng, tmp_path):
    import wfdb

    counts, marks = rng.integers(-999, 999, (2000, 1)), np.array([20, 300, 301, 900, 1500, 1990])
    folder = {"write_dir": str(tmp_path)}
    wfdb.wrsamp("r", 360, ["mV"], ["II"], d_signal=counts, fmt=["16"], adc_gain=[200], baseline=[0], **folder)
    wfdb.wrann("r", "atr", marks, list("NN+VAN"), **folder)
    con.load("records", tmp_path / "r.hea", start="2024-03-01 12:00:00.25")
    for _ in range(2):
        con.executescript((RECIPES / "cut_beats.sql").read_text())
    labels, beats = zip(*con.execute("SELECT label, series FROM beats ORDER BY id"))
    assert labels == ("N", "V", "A")
    assert np.array_equal(beats, [counts[at - 90 : at + 162, 0] / 200 for at in (300, 900, 1500)])


def test_best_per_label(con, rng, run):
    con.execute("CREATE VIRTUAL TABLE beats USING tsdb(label TEXT INDEXED)")
    points, labels = rng.normal(size=60), ["a", "b", "c", None] * 15
    con.insert("beats", points[:, None], label=labels)
    best = sorted((np.abs(points[at::4]).min(), labels[at]) for at in range(3))
    assert run(query=[0]) == [(label, pytest.approx(distance)) for distance, label in best]
