"""Edits every column of every `tsdb_*` table in many ways, and then uses the database.

    python -m tools.edits [--share 1.0] [--seed 0] [--only TEXT] [--old-models] [--single-file]

Each use must give its old answer or a `DatabaseError`, or else `tsdb_check` must report the edit.
With --old-models, models have no checksums, as in format 1, so that only crashes count.
"""

import argparse
import gc
import multiprocessing
import os
import pickle
import signal
import tempfile
import traceback
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import apsw
import numpy as np

import tsdb
from tsdb.store import models

MISSED = "tsdb_check misses it"

Use = Callable[[tsdb.Connection], Any]

_RNG = np.random.default_rng(0)
_ROWS, _RECORDING = _RNG.normal(size=(400, 24)).cumsum(axis=1), _RNG.normal(size=33_000).cumsum()
_TIMES = np.datetime64("2024-01-01", "ms") + np.arange(400) * 1000 + _RNG.integers(300, size=400)
_USERS_OWN = "first_time", "step"
_PATIENCE_SECONDS = 30  # Of processor time.

# What a column becomes, as SQL in which {} is its value.
_ANY = "NULL", "'text'", "x'00'", "1.5", "0", "-1", "1 << 62"
_CHANGES = {
    "integer": ("{} + 1", "{} - 1", "{} + 256", "{} * 1000", "-{}"),
    "blob": (
        "x''",
        "substr({0}, 1, length({0}) - 8)",
        "unhex(hex({0}) || hex({0}))",
        "zeroblob(length({}))",
        "unhex(printf('%.*c', 2 * length({}), 'f'))",
        "unhex(hex(substr({0}, 1, length({0}) - 2)) || '7777')",
    ),
    "text": (
        *("'[]'", "'{{}}'", "'[[]]'", "'null'", "'[-1, -1]'"),
        *(
            f"replace({{}}, '{old}', '{new}')"
            for old in ("3", "24", "1", "null", '"none"', '"full"', "false")
            for new in ("0", "-3", "2.5", "900000000", '"x"', "null", "[]")
        ),
    ),
}


def build(path: Path, single_file: bool = False) -> None:
    """Pages, deleted rows, dead keys, the buffer, a recording and each kind of model."""
    with closing(tsdb.connect(path, autocommit=True, single_file=single_file)) as con:
        con.execute("CREATE VIRTUAL TABLE t USING tsdb(band=3)")
        con.insert("t", _ROWS)
        con.execute("CREATE VIRTUAL TABLE shapes USING tsdb(normalize=zscore)")
        con.insert("shapes", _ROWS[:30])
        for model in "kshape(shapes, k=3)", "dtw_kmeans(shapes, k=3)", "grail(shapes, landmarks=6, dims=3)":
            con.execute(f"CREATE VIRTUAL TABLE of_{model.partition('(')[0]} USING {model}")
        con.execute("CREATE VIRTUAL TABLE timed USING tsdb(timed=true)")
        con.add_readings("timed", _TIMES[::2], _RECORDING[:200], step=2)
        con.insert("t", [_RECORDING, _ROWS[0] + 1, _ROWS[1] + 1])
        con.append("t", 401, _ROWS[2])
        con.execute("DELETE FROM t WHERE id = 7")
        con.insert("t", [_RECORDING], ids=[500])
        con.execute("DELETE FROM t WHERE id = 500")


def _sql(text: str) -> Use:
    return lambda con: con.execute(text, [_ROWS[5] + 0.1] * ("?" in text)).fetchall()


def _undone(*uses: Use) -> Use:
    def use(con: tsdb.Connection) -> None:
        try:
            for each in uses:
                each(con)
        finally:
            con.rollback()

    return use


_OF_COLLECTIONS: list[Use] = [
    _sql("SELECT id, series FROM t"),
    _sql("SELECT count(*), max(ts_length(series)) FROM t"),
    _sql("SELECT * FROM dtw_knn(?, 400, 't')"),
    _sql("SELECT * FROM dtw_knn(?, 3, 't') WHERE strategy = 'scan'"),
    _sql("SELECT * FROM dtw_knn(?, 3, 't', 1, '[1, 300, 402]')"),
    _sql("SELECT * FROM dtw_find(?, 3, 't')"),
    _sql("SELECT * FROM sbd_knn(?, 3, 't', '[1, 300, 402]')"),
    _sql("SELECT name, rows, min_length, max_length FROM tsdb_collections"),
    _undone(_sql("INSERT INTO t(series) VALUES (?)")),
    _undone(lambda con: con.insert("t", _ROWS)),
    _undone(lambda con: con.append("t", 401, _RECORDING), lambda con: con.append("t", 1, _ROWS[0])),
    _undone(_sql("UPDATE t SET id = id + 1000 WHERE id IN (1, 401, 402)")),
    _undone(_sql("DELETE FROM t WHERE id < 4 OR id > 398")),
    _undone(_sql("INSERT INTO t(t) VALUES ('optimize')")),
    _undone(_sql("BEGIN"), _sql("DROP TABLE t")),
]
_OF_READINGS: list[Use] = [
    _sql("SELECT * FROM timed"),
    _sql("SELECT * FROM dtw_find(?, 2, 'timed') WHERE since = '2024-01-01 00:01'"),
    _undone(lambda con: con.add_readings("timed", _TIMES[1::2], _RECORDING[:200])),
    _undone(lambda con: con.trim("timed", "2024-01-01 00:02")),
]
_OF_MODELS: list[Use] = [
    *(_sql(f"SELECT * FROM of_{kind}") for kind in ("kshape", "dtw_kmeans", "grail")),
    *(_sql(f"SELECT {kind}_predict('of_{kind}', ?)") for kind in ("kshape", "dtw_kmeans")),
    *(_sql(f"SELECT * FROM {kind}_centroids('of_{kind}')") for kind in ("kshape", "dtw_kmeans")),
    _sql("SELECT grail_embed('of_grail', ?)"),
    _sql("SELECT * FROM grail_knn(?, 3, 'of_grail')"),
    _sql("SELECT name, kind, collection, settings FROM tsdb_models"),
    _undone(_sql("INSERT INTO of_grail(of_grail) VALUES ('refresh')")),
    _undone(_sql("BEGIN"), _sql("DROP TABLE of_grail")),
]
_USES = {"tsdb_model": _OF_MODELS, "tsdb_3": _OF_READINGS, "tsdb": _OF_COLLECTIONS}  # By the edited table.


def edits(path: Path) -> Iterator[str]:
    """Of every table but those of `shapes`, which are like those of `t`."""
    with closing(apsw.Connection(str(path))) as db:
        listing = "SELECT name FROM sqlite_schema WHERE type = 'table' AND name GLOB 'tsdb_[^2]*'"
        tables: list[Any] = db.execute(listing).fetchall()
        for (table,) in tables:
            yield f"DROP TABLE {table}"
            ends = [f"WHERE rowid = (SELECT {end}(rowid) FROM {table})" for end in ("min", "max")]
            yield from (f"DELETE FROM {table} {rows}" for rows in (*ends, ""))
            columns: list[Any] = db.execute(f"SELECT name FROM pragma_table_info('{table}')").fetchall()
            for column in (name for (name,) in columns if name not in _USERS_OWN):
                types: list[Any] = db.execute(f"SELECT DISTINCT typeof({column}) FROM {table}").fetchall()
                changes = [*_ANY, *(change for (kind,) in types for change in _CHANGES.get(kind, ()))]
                for number, change in enumerate(changes):
                    for rows in ends if change in _ANY else [[*ends, ""][number % 3]]:
                        value = change.format(column)
                        rows = f"{rows or 'WHERE 1'} AND {column} IS NOT ({value})"
                        yield f"UPDATE {table} SET {column} = {value} {rows}"


def _answers(path: Path, uses: list[Use]) -> tuple[Any, list[Any]]:
    """What `tsdb_check` says, and each use's answer or error."""
    answers: list[Any] = []
    with closing(tsdb.connect(path, threads=1)) as con:
        con.execute("PRAGMA synchronous = OFF")
        backup = path.with_name("backup.db")
        upkeep: list[Use] = [lambda con: con.backup(backup), tsdb.Connection.optimize]
        for use in _sql("SELECT * FROM tsdb_check"), *uses, *upkeep:
            try:
                answers.append(pickle.dumps(use(con)))
            except Exception as error:
                answers.append(error)
    return answers[0], answers[1:]


def faults(folder: Path, chosen: Callable[[str], bool]) -> Iterator[tuple[str, str | None]]:
    """Each chosen edit of the database `x.db` in a folder, and what went wrong with it, if anything."""
    path, files = folder / "x.db", {file: file.read_bytes() for file in folder.iterdir()}

    def restore() -> None:
        if os.name == "nt":  # Errors that await collection may keep the sidecar mapped.
            gc.collect()
        for file in folder.iterdir():
            file.unlink()
        for file, data in files.items():
            file.write_bytes(data)

    right: dict[str, Any] = {}
    for edit in list(filter(chosen, edits(path))):
        uses = _USES[kind := next(prefix for prefix in _USES if prefix in edit)]
        if kind not in right:
            restore()
            right[kind] = _answers(path, uses)
            assert not any(isinstance(answer, Exception) for answer in right[kind][1]), right[kind]
        restore()
        try:
            with closing(apsw.Connection(str(path))) as db:
                db.execute(edit)
                if edit.startswith("UPDATE") and not db.changes():
                    continue
        except apsw.Error:
            continue  # SQLite itself refuses it.
        if hasattr(os, "fork"):
            yield edit, _in_a_fork(path, uses, right[kind])
        else:  # A new process would take seconds, so here a crash ends the run.
            yield edit, _fault(*_answers(path, uses), *right[kind])


def _in_a_fork(path: Path, uses: list[Use], right: tuple[Any, list[Any]]) -> str | None:
    def work() -> None:
        signal.setitimer(signal.ITIMER_PROF, _PATIENCE_SECONDS)
        sender.send(_fault(*_answers(path, uses), *right))

    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    (child := context.Process(target=work)).start()
    child.join()
    return f"the process ends with {child.exitcode}" if child.exitcode else receiver.recv()


def _fault(report: Any, answers: list[Any], clean: Any, right: list[Any]) -> str | None:
    errors = [error for error in (report, *answers) if isinstance(error, Exception)]
    if raw := {_described(error) for error in errors if not isinstance(error, tsdb.DatabaseError)}:
        return "\n    ".join(sorted(raw))
    if isinstance(report, Exception):
        return f"tsdb_check fails: {report}"
    if report == clean and answers != right:
        number = next(at for at, pair in enumerate(zip(answers, right)) if pair[0] != pair[1])
        return f"{MISSED}, yet use {number} gives {answers[number]!r:.100}"
    return None


def _described(error: Exception) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    ours = [frame for frame in frames if "tsdb" in Path(frame.filename).parts][-1]
    return f"{Path(ours.filename).name}:{ours.lineno}: {error!r:.100}"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--share", type=float, default=1.0)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", help="text that an edit must contain")
    parser.add_argument("--old-models", action="store_true")
    parser.add_argument("--single-file", action="store_true")
    arguments = parser.parse_args()
    if arguments.old_models:
        models._has_checksums = lambda db: False
    rng, tried, failed = np.random.default_rng(arguments.seed), 0, 0
    with tempfile.TemporaryDirectory() as folder:
        build(Path(folder, "x.db"), arguments.single_file)
        for edit, fault in faults(
            Path(folder), lambda edit: arguments.only in edit and rng.random() < arguments.share
        ):
            if arguments.old_models and fault and fault.startswith(MISSED):
                fault = None
            tried, failed = tried + 1, failed + bool(fault)
            if fault:
                print(f"{edit}\n    {fault}", flush=True)
    raise SystemExit(f"{failed} of {tried} edits were not met" if failed else print(f"met {tried} edits"))


if __name__ == "__main__":
    main()
