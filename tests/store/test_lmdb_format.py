"""Our reader of LMDB's pages, against LMDB's own."""

import struct
from contextlib import closing

import lmdb
import pytest

from tsdb.store.sidecar.lmdb_format import audit, first_value, latest_commit, offsets_near

KEY = struct.Struct(">Q")


@pytest.mark.parametrize("deleted", [0, 0.3])
def test_large_values_are_found_where_lmdb_finds_them_in_a_deep_tree(path, rng, deleted):
    """Small values fill the leaves, so that the tree is deep while the file stays small."""
    options = {"subdir": False, "sync": False, "lib_version": 0, "map_size": 1 << 28}
    with closing(lmdb.open(str(path), **options)) as env:
        page_bytes, keys = env.stat()["psize"], []
        while env.stat()["depth"] < 3 or len(keys) < 4000:
            with env.begin(write=True) as transaction:
                for key in rng.integers(1, 2**62, 1000).tolist():
                    size = page_bytes // 2 * int(rng.integers(1, 6)) if key % 4 == 0 else page_bytes // 5
                    transaction.put(KEY.pack(key), rng.bytes(size))
                    keys.append(key)
        with env.begin(write=True) as transaction:
            for key in rng.choice(keys, int(deleted * len(keys)), replace=False).tolist():
                transaction.delete(KEY.pack(key))
            transaction.put(KEY.pack(0), b"header")
        assert env.stat()["depth"] >= 3

        file, large = memoryview(path.read_bytes()), 0
        commit = latest_commit(file)
        with env.begin() as transaction:
            assert (commit.number, first_value(file, commit)) == (transaction.id(), b"header")
            stored = [(KEY.pack(key), file[at : at + size]) for key, at, size in audit(file, commit)]
            assert stored == list(transaction.cursor())
            for key in keys:
                found = offsets_near(file, commit, key)
                value = transaction.get(KEY.pack(key), b"")
                assert (key in found) == (len(value) >= page_bytes // 2)
                large += key in found
                for neighbour, offset in found.items():
                    expected = transaction.get(KEY.pack(neighbour))
                    assert file[offset : offset + len(expected)] == expected
            assert large > 500


def test_a_commits_pages_are_left_alone_while_it_stands(path):
    """Readers take no lock, so they rest on this. A page is written before the commit that it is for."""
    with closing(lmdb.open(str(path), subdir=False, sync=False, lock=False, lib_version=0)) as env:
        commits = []
        for number in range(12):
            with env.begin(write=True) as transaction:
                transaction.put(KEY.pack(0), bytes([number]))
            commits.append(latest_commit(file := memoryview(path.read_bytes())))
            assert [commit.stands(file) for commit in commits[-3:]] == [False, True, True][-len(commits) :]
            assert [first_value(file, commit)[0] for commit in commits[-3:]] == [*range(number + 1)][-3:]
