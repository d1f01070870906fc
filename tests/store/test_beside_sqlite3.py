"""Python's own `sqlite3`, a second copy of SQLite, using the same files in the same process."""

import os
import random
import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import apsw
import pytest

import tsdb
from tests.store.helpers import KILLED, build, die, in_child, needs_fork, problems, walks

ROW = tsdb.pack([1, 2, 3])
REFUSALS = sqlite3.OperationalError, tsdb.OperationalError, apsw.BusyError

# It commits each number that it is sent, on a connection of its own.
OTHER_PROCESS = """
import sqlite3, sys
for line in sys.stdin:
    db = sqlite3.connect(sys.argv[1], timeout=0, isolation_level=None)
    try:
        db.execute("INSERT INTO notes VALUES (?)", [int(line)])
        print("done", flush=True)
    except sqlite3.OperationalError:
        print("refused", flush=True)
    db.close()
"""


@pytest.fixture
def database(path):
    build(path, walks(1), "note")
    with closing(tsdb.connect(path)) as con:
        con.execute("CREATE TABLE notes(note)")
    return path


def plain(path, timeout=0):
    return sqlite3.connect(path, timeout=timeout, isolation_level=None)


def connected(path, timeout=0):
    return tsdb.connect(path, timeout=timeout, autocommit=True)


def registered(path):
    tsdb.register(db := apsw.Connection(str(path)))
    return db


def notes(db):
    rows = db.execute("SELECT note FROM notes UNION ALL SELECT note FROM tsdb_1_rows WHERE note NOT NULL")
    return sorted(note for (note,) in rows.fetchall())


def write(db, note):
    if isinstance(db, sqlite3.Connection):
        db.execute("INSERT INTO notes VALUES (?)", [note])
    else:
        db.execute("INSERT INTO t(series, note) VALUES (?, ?)", [ROW, note])


def other_process(path):
    command = [sys.executable, "-S", "-c", OTHER_PROCESS, path]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def commits(other, note):
    print(note, file=other.stdin, flush=True)
    return other.stdout.readline() == "done\n"


def open_descriptors():
    return len(os.listdir("/dev/fd"))


@pytest.mark.parametrize("mode", ["wal", "delete"])
def test_any_order_of_opening_reading_writing_and_closing_loses_nothing(database, mode):
    """An operation is refused only while somebody else is in a transaction."""
    with closing(connected(database)) as con:
        con.execute(f"PRAGMA journal_mode = {mode}").fetchall()
    openers = [plain, plain, registered, connected if mode == "wal" else registered]
    users, pending, committed, rng = {}, {}, [], random.Random(0)
    with other_process(database) as other:
        for step in range(600):
            who, action = rng.randrange(len(openers)), rng.choice("rrwwbcxxxof")
            try:
                if action == "o":
                    committed += [step] * (done := commits(other, step))
                    assert done == (not pending)
                elif who not in users:
                    users[who] = openers[who](database)
                elif action == "r":
                    assert notes(users[who]) == sorted(committed + pending.get(who, []))
                elif action == "w":
                    write(users[who], step)
                    pending.get(who, committed).append(step)
                    assert not pending.keys() - {who}
                elif action == "b" and who not in pending:
                    users[who].execute("BEGIN IMMEDIATE")
                    assert not pending
                    pending[who] = []
                elif action == "c" and who in pending:
                    users[who].execute("COMMIT")
                    committed += pending.pop(who)
                elif action == "x":
                    users.pop(who).close()
                    pending.pop(who, None)
                elif action == "f" and not users.keys() & {0, 1}:  # It would drop `sqlite3`'s own locks.
                    for file in database.parent.iterdir():
                        file.open("rb").close()
            except REFUSALS:
                assert pending.keys() - {who}
        for db in users.values():
            db.close()
    with closing(connected(database)) as con:
        assert (notes(con), problems(con)) == (sorted(committed), [])
    assert len(committed) > 40


def test_threads_that_open_and_close_at_once_lose_nothing(database):
    def work(opener, first):
        for note in range(first, first + 60):
            with closing(opener(database, 600)) as db:
                db.execute("PRAGMA synchronous = OFF")
                write(db, note)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, [plain, connected] * 2, range(0, 240, 60)))
    with closing(connected(database)) as con:
        assert (notes(con), problems(con)) == (list(range(240)), [])


@pytest.mark.parametrize("last", [plain, connected, registered])
def test_commits_outlast_a_kill_after_the_other_copy_has_closed(database, last):
    def work():
        stays = last(database)
        write(stays, 1)
        for _ in range(2):
            with closing((connected if last is plain else plain)(database)) as leaves:
                notes(leaves)
        write(stays, 2)
        die()

    assert in_child(work) == KILLED
    with closing(connected(database)) as con:
        assert notes(con) == [1, 2]


def test_copying_the_files_drops_no_lock(database, tmp_path_factory):
    with closing(connected(database)) as con, other_process(database) as other:
        con.execute("BEGIN")
        write(con, 1)
        shutil.copytree(database.parent, tmp_path_factory.mktemp("copy"), dirs_exist_ok=True)
        assert not commits(other, 2)
        con.commit()
        assert commits(other, 3)
        write(con, 4)
        with closing(plain(database)) as db:
            assert notes(db) == [1, 3, 4]


@pytest.mark.skipif(os.name != "posix", reason="is about POSIX's locks")
def test_descriptors_wait_for_the_last_user_and_do_not_pile_up(database):
    before, counts = open_descriptors(), set()
    with closing(plain(database)) as db:
        notes(db)
        for note in range(5):
            with closing(connected(database)) as con:
                write(con, note)
            counts.add(open_descriptors())
    assert len(counts) == 1
    connected(database).close()
    assert open_descriptors() <= before
    assert sorted(file.name for file in database.parent.iterdir()) == ["test.db", "test.db-lmdb"]


@needs_fork
def test_a_child_does_not_keep_its_dead_parents_locks(database):
    (started, announce), (wait, release) = os.pipe(), os.pipe()

    def parent():
        con = connected(database)
        con.execute("BEGIN IMMEDIATE")
        if not os.fork():
            os.close(release)
            os.write(announce, b".")
            os.read(wait, 1)
            os._exit(0)
        os.read(started, 1)
        die()

    try:
        assert in_child(parent) == KILLED
        with closing(connected(database)) as con:
            write(con, 1)
    finally:
        for end in started, announce, wait, release:
            os.close(end)


OPENED_FIRST = """
import apsw, os, sqlite3, sys
path, elsewhere, with_plain = sys.argv[1], sys.argv[1] + "2", sys.argv[2] == "True"
db, busy = apsw.Connection(path), apsw.Connection(elsewhere)
db.execute("INSERT INTO notes VALUES (1)")
busy.execute("PRAGMA journal_mode = WAL; CREATE TABLE own(x); BEGIN; INSERT INTO own VALUES (1)").fetchall()
plain = sqlite3.connect(path, timeout=0, isolation_level=None)
if with_plain:
    plain.execute("SELECT * FROM notes").fetchall()

import tsdb
tsdb.register(db)
db.execute("BEGIN; INSERT INTO notes VALUES (2)")
try:
    plain.execute("INSERT INTO notes VALUES (0)")
except sqlite3.OperationalError:
    db.execute("COMMIT")
for one, other in [(db, plain) if with_plain else (plain, db)]:
    one.close()
    assert os.path.exists(path + "-wal")
    other.execute("INSERT INTO notes VALUES (3)")
    other.close()
busy.execute("COMMIT; INSERT INTO own VALUES (2)")
busy.close()
assert not os.path.exists(path + "-wal") and not os.path.exists(elsewhere + "-wal")
"""


@pytest.mark.parametrize("with_plain", [False, True])
def test_connections_from_before_tsdb_was_first_used(database, with_plain):
    subprocess.run([sys.executable, "-c", OPENED_FIRST, database, str(with_plain)], check=True)
    with closing(connected(database)) as con:
        assert notes(con) == [1, 2, 3]
