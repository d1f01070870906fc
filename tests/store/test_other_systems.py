"""Traits of Windows, macOS and simple file systems, put in by hand."""

import os
from contextlib import closing

import lmdb
import pytest

import tsdb
from tests.store.helpers import build, contents, numbered, problems, sidecar_of, walks
from tsdb.store import filesystem
from tsdb.store.sidecar import environment

ROWS = walks(600)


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
