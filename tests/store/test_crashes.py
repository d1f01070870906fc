"""Kills, Ctrl-C and full disks leave the last commit, and nothing to do by hand."""

import itertools
import os
import sys
from contextlib import closing, suppress
from pathlib import Path

import lmdb
import numpy as np
import pytest

import tsdb
from tests.store.helpers import (
    KILLED,
    after_each_kill,
    build,
    contents,
    die,
    in_child,
    numbered,
    problems,
    walks,
)
from tools import kills, workload
from tsdb.store.sidecar.file import Sidecar

# The protocol's steps end as these return: a change made but not committed in LMDB (`put`, `note`,
# `delete`), committed but the file not trimmed, trimmed, offered, SQLite committed, and the swap of files.
START, TRIMMED = "Sidecar.create", "Environment._transact"
PUT, NOTE, DELETE = "Sidecar._put.<locals>.put", "Sidecar.offer.<locals>.note", "Sidecar.free.<locals>.delete"
COMMIT = {"_Table.Sync", "Store.transaction_ended", "Store.committed"}
SWAP = {START, "SidecarValues._copy", "Environment.replace_with", "SidecarValues.shrink"}
STEPS_OF = {
    "load": {PUT, NOTE, TRIMMED, *COMMIT},
    "flush": {PUT, NOTE, TRIMMED, *COMMIT},
    "delete": {PUT, NOTE, TRIMMED, *COMMIT},
    "drop": {"_Table.Destroy", *COMMIT},
    "optimize": {PUT, NOTE, DELETE, TRIMMED, *COMMIT, *SWAP},
}
WRITE, DISCARD = "Pieces.write", "Pieces.delete"
SINGLE_FILE_STEPS_OF = {
    "load": {WRITE, *COMMIT},
    "flush": {WRITE, *COMMIT},
    "delete": {WRITE, DISCARD, *COMMIT},
    "drop": {"_Table.Destroy", DISCARD, *COMMIT},
    "optimize": {WRITE, DISCARD, "SingleFileValues.fill", *COMMIT},
}
STEPS = set().union(*STEPS_OF.values(), *SINGLE_FILE_STEPS_OF.values())


def at_event(number, matches, act):
    """Act at the `number`-th profile event that matches. Returns the list of those seen."""
    seen = []

    def profile(frame, event, _):
        if matches(frame, event):
            seen.append((frame.f_code.co_qualname, frame.f_lineno))
            if len(seen) == number + 1:
                act()

    sys.setprofile(profile)
    return seen


def at_each_step(act):
    def profile(frame, event, _):
        if event == "return" and frame.f_code.co_qualname in STEPS:
            act(frame.f_code.co_qualname)

    sys.setprofile(profile)


@pytest.mark.parametrize("change", STEPS_OF)
def test_a_kill_at_each_step_leaves_the_old_state_or_the_new(path, single_file, rng, change):
    def write(con, step):
        at_each_step(step)
        if change == "optimize":
            con.optimize()
        else:
            workload.commit(con, np.random.default_rng(1), getattr(workload, change))

    workload.warm_up(path)
    states, killed_at = [], set()
    for step in after_each_kill(path, write):
        killed_at.add(step)
        with closing(tsdb.connect(path)) as con:
            assert workload.commit(con, rng, workload.load) == workload.verify(con)
            states.append(con.execute("SELECT commits - 1 FROM progress").fetchone()[0])
    steps = (SINGLE_FILE_STEPS_OF if single_file else STEPS_OF)[change]
    assert not steps - killed_at, "a step has been renamed, or is no longer taken"
    assert states == sorted(states)
    assert set(states) == ({1} if change == "optimize" else {1, 2})


def test_a_kill_in_the_first_transaction_wastes_nothing(path):
    def write():
        con = tsdb.connect(path, threads=1)
        steps = itertools.count()
        at_each_step(lambda _: next(steps) == step and die())
        con.execute("BEGIN")
        con.execute("CREATE VIRTUAL TABLE t USING tsdb()")
        con.insert("t", walks(2000))

    for step in range(4):  # noqa: B007
        assert in_child(write) == KILLED
    build(path, walks(2000))
    with closing(tsdb.connect(path)) as con:
        assert (contents(con), problems(con)) == (numbered(walks(2000)), [])
        assert con.execute("SELECT first_key FROM tsdb_store").fetchall() == [(1,)]


def test_a_commit_that_recovery_brings_back_still_has_its_pages(path, monkeypatch):
    """Live connections do not see a commit whose writer died syncing the log, yet recovery finds it."""
    build(path, walks(600))
    before = path.read_bytes()
    with monkeypatch.context() as patch, closing(tsdb.connect(path)) as con, con:
        patch.setattr(Sidecar, "confirm", lambda *_: None)
        con.insert("t", walks(600, seed=1))
    after = path.read_bytes()
    path.write_bytes(before)
    with closing(tsdb.connect(path)) as con:
        for _ in range(2):
            con.insert("t", walks(600, seed=2))
            con.rollback()
    path.write_bytes(after)
    with closing(tsdb.connect(path)) as con:
        assert (contents(con), problems(con)) == (numbered([*walks(600), *walks(600, seed=1)]), [])


def test_the_file_is_never_shorter_than_lmdb_believes(path):
    """LMDB does not write a last page that it has freed again, which must not look like truncation."""
    build(path, walks(1))
    with closing(tsdb.connect(path)) as con:
        sidecar = con._guard.session.store.values.sidecar
        for _ in range(4):  # Gives it free pages for its own use.
            sidecar.offer(1)

        def leave_the_last_pages_unwritten(transaction, header):
            transaction.put(b"12345678", bytes(1 << 20))
            transaction.delete(b"12345678")
            return header

        sidecar._commit(leave_the_last_pages_unwritten, 1 << 20)
    with closing(tsdb.connect(path)) as con:
        con.insert("t", walks(600))
        assert problems(con) == []


PACKAGE = str(Path(tsdb.__file__).parent)


def can_be_interrupted(frame, event):
    """Python runs a signal's handler as a function starts and after a call into C."""
    return event in ("call", "c_return") and frame.f_code.co_filename.startswith(PACKAGE)


def interrupt():
    raise KeyboardInterrupt


WRITES = {
    "load": lambda con: con.insert("t", walks(40, 8)),
    "insert": lambda con: con.execute("INSERT INTO t(series) VALUES (?)", [np.ones(300)]),
    "delete": lambda con: con.execute("DELETE FROM t WHERE id < 4"),
    "append": lambda con: con.append("t", 1, np.ones(70)),
    "drop": lambda con: con.execute("DROP TABLE t"),
    "optimize": lambda con: (con.commit(), con.optimize()),
}


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("autocommit", [False, True])
@pytest.mark.parametrize("write", WRITES)
def test_ctrl_c_anywhere_then_commit_keeps_all_or_nothing(
    tmp_path, small, single_file, rng, write, autocommit
):
    def attempt(number):
        build(path := tmp_path / f"{number}.db", walks(6, 8), single_file=single_file)
        with closing(tsdb.connect(path, autocommit=autocommit, threads=1)) as con:
            con.execute("PRAGMA synchronous = OFF")
            if not autocommit:
                con.execute("BEGIN")
            try:
                with suppress(KeyboardInterrupt):
                    seen = at_event(number, can_be_interrupted, interrupt)
                    WRITES[write](con)
            finally:
                sys.setprofile(None)
            assert not (autocommit and con.in_transaction), seen[-1]
            con.commit()
            with closing(tsdb.connect(path, timeout=0)) as other:
                exists = other.execute("SELECT name FROM tsdb_collections").fetchall()
                state = contents(other) if exists else None
            if exists:
                assert contents(con) == state, seen[-1]
                con.insert("t", walks(40, 8))
            assert problems(con) == [], seen[-1]
            return state, seen

    attempt(-2)  # The first time also imports and fills caches.
    after, events = attempt(-1)
    places = list({place: number for number, place in enumerate(events)}.values())
    for number in rng.permutation(places)[: int(os.environ.get("TSDB_INTERRUPTS", 3))]:
        assert attempt(number)[0] in (numbered(walks(6, 8)), after), events[number]


@pytest.mark.skipif(os.name != "posix", reason="limits the size of files; the next test needs no limit")
@pytest.mark.parametrize("full", ["series", "notes"])
def test_a_full_disk_rolls_back(path, single_file, full):
    build(path, walks(600), "note")

    def write():
        import resource

        con = tsdb.connect(path)
        _, most = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (3 << 20, most))
        with pytest.raises(tsdb.OperationalError, match="too large|disk"), con:
            con.insert("t", walks(20000 if full == "series" else 600), note="x" * 10000 * (full == "notes"))
        assert contents(con) == numbered(walks(600))
        with con:
            con.insert("t", walks(600))
        resource.setrlimit(resource.RLIMIT_FSIZE, (100 << 10 if full == "series" else 4096, most))
        with pytest.raises(tsdb.OperationalError, match="copy.db.*(too large|disk)"):
            con.backup(path.with_name("copy.db"))
        assert not list(path.parent.glob("copy*"))

    assert in_child(write) == 0
    with closing(tsdb.connect(path)) as con:
        assert (contents(con), problems(con)) == (numbered([*walks(600), *walks(600)]), [])


def test_a_disk_that_fills_at_each_of_lmdbs_commits(path, small, monkeypatch):
    """On Windows that shows as LMDB opens the file, which lengthens it."""

    def open_unless_due(*arguments, open=lmdb.open, **options):
        if next(openings) == due:
            raise lmdb.Error("There is not enough space on the disk.")
        return open(*arguments, **options)

    build(path, walks(600))
    monkeypatch.setattr(lmdb, "open", open_unless_due)
    with closing(tsdb.connect(path)) as con:
        for due in range(3):  # noqa: B007
            openings = itertools.count()
            with pytest.raises(tsdb.OperationalError, match="db-lmdb: There is not enough space"), con:
                con.insert("t", walks(600, seed=1))
            assert (contents(con), problems(con)) == (numbered(walks(600)), [])
        with con:
            con.insert("t", walks(600))
        assert (contents(con), problems(con)) == (numbered([*walks(600), *walks(600)]), [])


def test_random_kills(path, single_file):
    assert sum(count for name, count in kills.run(path, 3, 0).items() if name.startswith("kills")) == 3
