"""Checks that databases made on one system open on another, with the same answers.

    python -m tools.exchange write FOLDER     add this system's, one of each kind, with its answers
    python -m tools.exchange check FOLDER     read and then change a copy of every other system's

Values and DTW's answers must agree to the bit, and those that go through an FFT to six places.
"""

import argparse
import json
import platform
import shutil
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

import tsdb
from tests.format import contents
from tests.format.contents import walk

_SYSTEM = f"{platform.system()}-{platform.machine()}"
_KINDS = {"sidecar.db": False, "single.db": True}
_COLLECTIONS = *contents.COLLECTIONS, "thirds", "meters"

_EXACT = {
    **{f"SELECT id, series FROM {name}": () for name in _COLLECTIONS},
    "SELECT name, first_time, last_time FROM meters": (),
    "SELECT id, distance FROM dtw_knn(?, 20, 'plain')": (walk(1000, 24) / 7,),
    "SELECT id, distance FROM dtw_knn(?, 20, 'shapes')": (walk(1001, 32) / 7,),
    "SELECT id, distance FROM dtw_knn(?, 20, 'gestures')": (walk(1002, 18, 3) / 7,),
    "SELECT id, distance FROM dtw_knn(?, 20, 'thirds')": (walk(1003, 40) / 7,),
    "SELECT id, start, distance, start_time FROM dtw_find(?, 5, 'sensors')": (walk(1004, 30) / 7,),
    "SELECT * FROM tsdb_check": (),
}
_CLOSE = (
    "SELECT * FROM clusters",
    "SELECT vector FROM vectors",
    "SELECT kshape_predict('clusters', series) FROM shapes",
    "SELECT grail_embed('vectors', series) FROM shapes",
    "SELECT dtw_kmeans_predict('warped', series) FROM gestures",
)


def _rows(con: tsdb.Connection, sql: str, values: tuple[Any, ...] = ()) -> Any:
    return json.loads(json.dumps(con.execute(sql, values).fetchall(), default=np.ndarray.tolist))


def write(folder: Path) -> None:
    shutil.rmtree(own := folder / _SYSTEM, ignore_errors=True)
    own.mkdir(parents=True)
    for name, single_file in _KINDS.items():
        contents.write(own / name, single_file)
        with closing(tsdb.connect(own / name)) as con:
            answers = {sql: _rows(con, sql, _EXACT.get(sql, ())) for sql in (*_EXACT, *_CLOSE)}
        assert answers["SELECT * FROM tsdb_check"] == []
        (own / f"{name}.json").write_text(json.dumps(answers))


def check(folder: Path) -> None:
    if not (others := sorted(made for made in folder.iterdir() if made.name != _SYSTEM)):
        raise SystemExit(f"{folder} has no other system's databases")
    for made in others:
        with tempfile.TemporaryDirectory() as copy:
            shutil.copytree(made, copy, dirs_exist_ok=True)
            for name in _KINDS:
                _check(Path(copy, name), json.loads((made / f"{name}.json").read_text()))
        print(f"{_SYSTEM} gives the answers of {made.name}")


def _check(path: Path, answers: dict[str, Any]) -> None:
    def compare_exactly() -> None:
        for sql, values in _EXACT.items():
            assert _rows(con, sql, values) == answers[sql], f"{path.name}: {sql}"

    with closing(tsdb.connect(path, autocommit=True)) as con:
        compare_exactly()
        for sql in _CLOSE:
            np.testing.assert_allclose(_rows(con, sql), answers[sql], atol=1e-6, err_msg=sql)
        first = con.insert("thirds", [walk(number, 40) for number in range(600)])[0]
        con.execute("DELETE FROM thirds WHERE id >= ?", [first])
        compare_exactly()
        con.optimize()
        compare_exactly()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("action", choices=["write", "check"])
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    (write if arguments.action == "write" else check)(arguments.folder)


if __name__ == "__main__":
    main()
