"""Traits of Windows, macOS and simple file systems, put in by hand."""

import mmap
import os
import struct
import sys
from contextlib import closing, suppress
from pathlib import Path

import lmdb
import pytest

import tsdb
from tests.command import Command
from tests.store.helpers import build, contents, numbered, problems, sidecar_of, walks
from tsdb.store import filesystem
from tsdb.store.sidecar import environment, mapping

ROWS = walks(600)


def is_in_use(file):
    held = [line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines()]
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            held.append(os.readlink(descriptor))
    return os.path.realpath(file) in held


@pytest.fixture
def windows(monkeypatch):
    """LMDB makes a file as large as its map, and no file that is in use can be moved, deleted or cut."""
    if os.name == "nt":
        return
    if sys.platform != "linux":
        pytest.skip("reads /proc")

    def sparing(change):
        def unless_in_use(*arguments):
            if any(is_in_use(file) for file in arguments if not isinstance(file, int)):
                raise PermissionError(13, "Access is denied")
            change(*arguments)

        return unless_in_use

    def lengthening(path, size, open=lmdb.open, truncate=os.truncate, **options):
        env = open(path, size, **options)
        assert size >= os.path.getsize(path), "a mapped file cannot shrink"
        truncate(path, size)
        return env

    for module in filesystem, environment, mapping:
        monkeypatch.setattr(module, "POSIX", False)
    monkeypatch.setattr(filesystem, "_PAUSES", (0, 0))
    monkeypatch.setattr(lmdb, "open", lengthening)
    for name in "replace", "rename", "remove", "truncate":
        monkeypatch.setattr(os, name, sparing(getattr(os, name)))
    monkeypatch.setattr(Path, "unlink", lambda file, missing_ok: filesystem.remove(str(file)))


def size_of(path):
    return sidecar_of(path).stat().st_size


def test_a_sidecar_has_little_room_to_grow_and_none_once_copied(path, windows):
    build(path, rows := walks(2000, 256))
    assert (size := size_of(path)) < 1.4 * rows.nbytes + (2 << 20)
    with closing(tsdb.connect(path)) as con:
        best = con.knn("t", rows[:2], 1)[0].tolist()
        assert size_of(path) == size
        con.backup(copy := path.with_name("copy.db"))
        con.optimize()
        assert max(size_of(path), size_of(copy)) < 1.2 * rows.nbytes
        assert (con.knn("t", rows[:2], 1)[0].tolist(), problems(con)) == (best, [])


def test_a_sidecar_that_was_cut_is_not_padded_and_can_be_put_back(path, windows):
    build(path, ROWS)
    path.with_name("good").write_bytes(sidecar_of(path).read_bytes())
    os.truncate(sidecar_of(path), 50_000)
    with closing(tsdb.connect(path)) as con:
        with pytest.raises(tsdb.DatabaseError, match="truncated") as _kept, con:
            con.insert("t", ROWS)
        assert size_of(path) == 50_000
        os.replace(path.with_name("good"), sidecar_of(path))
        assert contents(con) == numbered(ROWS)


def test_a_damaged_sidecar_is_set_aside(path, windows):
    sidecar_of(path).write_bytes(bytes(12288))
    build(path, ROWS)
    assert len(list(path.parent.glob("*.kept"))) == 1


def test_an_edit_is_noticed_though_the_sidecar_has_room_to_grow(path, windows):
    build(path, ROWS)
    os.utime(file := sidecar_of(path), (0, 0))
    with closing(tsdb.connect(path)) as con:
        con.knn("t", ROWS[7:8], 1)
        with open(file, "r+b") as opened:
            opened.seek(file.read_bytes().index(ROWS[7].tobytes()))
            opened.write(b"12345678")
        with pytest.raises(tsdb.DatabaseError, match="fails its checksum"):
            con.knn("t", ROWS[7:8], 1)


def test_optimize_lets_go_of_the_sidecar_and_says_if_others_do_not(path, windows):
    build(path, ROWS)
    os.remove(path)  # So that optimize has another database's series to keep, too.
    build(path, ROWS)
    with closing(tsdb.connect(path)) as con:
        con.knn("t", ROWS[:1], 1)
        con.execute("SELECT * FROM dtw_find(?, 1)", [ROWS[0, :9]]).fetchall()
        with open(sidecar_of(path), "rb"), pytest.raises(tsdb.OperationalError, match="has it open"):
            con.optimize()
        assert (contents(con), problems(con)) == (numbered(ROWS), [])
        con.optimize()
        assert (contents(con), problems(con)) == (numbered(ROWS), [])
    assert not list(path.parent.glob("*partial*"))


@pytest.mark.parametrize("work", [tsdb.Connection.optimize, lambda con: con.backup("copy.db")])
def test_ctrl_c_leaves_no_draft_though_it_was_mapped(path, windows, monkeypatch, work):
    def interrupted(sidecar, change, header, size, transact=environment.Environment._transact):
        if "partial" in sidecar.path and size:
            raise KeyboardInterrupt
        transact(sidecar, change, header, size)

    build(path, ROWS)
    monkeypatch.chdir(path.parent)
    monkeypatch.setattr(environment.Environment, "_transact", interrupted)
    with closing(tsdb.connect(path)) as con, pytest.raises(KeyboardInterrupt):
        work(con)
    assert sorted(os.listdir()) == ["test.db", "test.db-lmdb"]


def test_a_file_that_is_only_being_scanned_is_waited_for(path, windows, monkeypatch):
    build(path, ROWS)
    with closing(tsdb.connect(path)) as con, open(sidecar_of(path), "rb") as scanned:
        monkeypatch.setattr(filesystem.time, "sleep", lambda _: scanned.close())
        con.optimize()
        assert scanned.closed


def test_a_failed_first_load_leaves_no_file(tmp_path, windows, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data.csv").write_text("1,2,3\n4,5,6\n7,x,9\n")
    Command(capsys).fails("load x.db c data.csv")
    assert os.listdir() == ["data.csv"]


def test_disk_pages_of_16_kb_waste_little(path, monkeypatch):
    """LMDB takes their size from the system, as on Apple silicon, unless the file has one already."""
    lmdb.open(str(empty := path.with_name("empty")), subdir=False, lock=False, lib_version=0).close()
    start = bytearray(2 << 14)
    for page in 0, 1:
        struct.pack_into("=152s", start, page << 14, empty.read_bytes()[page * mmap.PAGESIZE :])
        struct.pack_into("=I", start, (page << 14) + 40, 1 << 14)
    monkeypatch.setattr(filesystem, "touch", lambda file, _: Path(file).write_bytes(start))
    build(path, rows := [*walks(1024, 256), *walks(2, 100_000)])
    with closing(tsdb.connect(path)) as con:
        commit = con._guard.session.store.values.sidecar.view().commit
        assert commit.page_bytes == 1 << 14
        assert commit.size < 1.25 * sum(row.nbytes for row in rows)
        assert (contents(con), problems(con)) == (numbered(rows), [])


@pytest.mark.parametrize("grows_in_steps", [False, True])
def test_a_file_clock_that_stands_still_hides_no_commit(con, path, monkeypatch, grows_in_steps):
    status = environment.Environment._status
    monkeypatch.setattr(environment.Environment, "_status", lambda self: status(self)._replace(modified=0))
    if grows_in_steps:
        monkeypatch.setattr(environment, "POSIX", False)
    build(path, ROWS)
    # With a handle of its own, it learns of commits as another process would.
    reader = environment.Environment(str(sidecar_of(path)))
    with closing(reader):
        for seed in range(8):  # They come to reuse free pages, so the size stands still too.
            with con:
                con.execute("DELETE FROM t")
                ids = con.insert("t", rows := walks(600, seed=seed))
            assert (contents(con), problems(con)) == (numbered(rows, ids[0]), [])
            assert (
                reader.view().header.next_key == con.execute("SELECT next_key FROM tsdb_store").fetchone()[0]
            )


def test_lmdb_takes_no_lock_that_a_killed_writer_could_keep(con, path, monkeypatch):
    """On macOS its locks are named semaphores, which nothing releases."""
    opened = []

    def spy(*arguments, open=lmdb.open, **options):
        opened.append((env := open(*arguments, **options)).flags()["lock"])
        return env

    monkeypatch.setattr(lmdb, "open", spy)
    build(path, ROWS)
    con.backup(path.with_name("copy.db"))
    con.optimize()
    assert set(opened) == {False}
    assert not list(path.parent.glob("*lock"))


@pytest.mark.skipif(not filesystem.POSIX, reason="needs fcntl")
def test_syncs_flush_the_drive_where_that_must_be_asked_for(con, path, monkeypatch):
    flushed, flush = [], 51
    monkeypatch.setattr(filesystem.fcntl, "F_FULLFSYNC", flush, raising=False)
    monkeypatch.setattr(
        filesystem.fcntl, "fcntl", lambda file, how: flushed.append((os.fstat(file).st_ino, how))
    )
    monkeypatch.setattr(os, "fsync", None)
    build(path, ROWS)
    assert set(flushed) == {(os.stat(file).st_ino, flush) for file in (path.parent, f"{path}-wal")}
    assert con.execute("PRAGMA fullfsync").fetchall() == [(1,)]


def test_a_sync_keeps_a_last_byte_that_would_end_a_text(path, monkeypatch):
    """Windows's C library cuts Ctrl-Z off a file that is opened to read and write, unless as binary."""

    def open_as_text(name, flags, *mode, open=os.open):
        if flags & os.O_RDWR and Path(name).read_bytes().endswith(b"\x1a"):
            os.truncate(name, os.path.getsize(name) - 1)
        return open(name, flags, *mode)

    if os.name != "nt":
        monkeypatch.setattr(os, "open", open_as_text)
    path.write_bytes(b"log\x1a")
    filesystem.sync_file(str(path))
    assert path.read_bytes() == b"log\x1a"


def test_a_folder_that_only_seems_writable_is_read(path, monkeypatch):
    """On Windows, `os.access` knows nothing of access control lists."""
    build(path, ROWS)

    def refusing(opener, is_writing):
        def refuse(name, *arguments, **options):
            if str(name).startswith(str(path.parent)) and is_writing(*arguments):
                raise PermissionError(13, "Access is denied", name)
            return opener(name, *arguments, **options)

        return refuse

    monkeypatch.setattr(os, "access", lambda *_, **__: True)
    monkeypatch.setattr(os, "open", refusing(os.open, lambda flags, *_: flags & (os.O_RDWR | os.O_WRONLY)))
    monkeypatch.setattr("builtins.open", refusing(open, lambda mode="r", *_: set(mode) & set("wa+")))
    monkeypatch.setattr(lmdb, "open", refusing(lmdb.open, lambda *_: True))
    with closing(tsdb.connect(path)) as con:
        assert (contents(con), problems(con)) == (numbered(ROWS), [])
        with pytest.raises(tsdb.OperationalError, match="denied"):
            con.insert("t", ROWS)
