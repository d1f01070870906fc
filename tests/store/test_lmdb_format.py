"""Our reader of LMDB's pages, against LMDB's own."""

import struct
from contextlib import closing

import lmdb
import pytest

from tsdb.store.sidecar.lmdb_format import offsets_near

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
        with env.begin() as transaction:
            for key in keys:
                found = offsets_near(file, page_bytes, transaction.id(), key)
                value = transaction.get(KEY.pack(key), b"")
                assert (key in found) == (len(value) >= page_bytes // 2)
                large += key in found
                for neighbour, offset in found.items():
                    expected = transaction.get(KEY.pack(neighbour))
                    assert file[offset : offset + len(expected)] == expected
            assert large > 500
            assert offsets_near(file, page_bytes, transaction.id() + 2, keys[0]) is None
