"""What tsdb reads of LMDB's own format (0.9, 64 bits, native byte order).

    page   u64 number | u16 unused | u16 kind | u16 end of offsets | u16 start of nodes | u16 node offsets...
    node   u32 size | u16 flags | u16 key size | key | the value, or the u64 first page of a large one

A large value follows a page header whose last four bytes count its pages. In a branch, a node's size and
flags are its child's number. Pages 0 and 1 take turns to name two trees: the free pages, and the values.
"""

import struct
from bisect import bisect_right
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

INCONSISTENT = "LMDB's own tree or list of free pages is inconsistent"

_PAGE = struct.Struct("=QxxHHH")
_NODE = struct.Struct("=IHH")
_LARGE_NODE = np.dtype([("size", "u4"), ("flags", "u2"), ("key_size", "u2"), ("key", ">u8"), ("page", "u8")])
_META = struct.Struct("=40x" + "4xHH32xQ" * 2 + "QQ")  # Each tree's flags, depth and root; last page; commit.
_START = struct.Struct("=16xII16xI")  # Of those two pages: LMDB's magic, its version and the page size.
_NUMBER = struct.Struct(f"={_META.size - 8}xQ")
_MAGIC, _VERSION = 0xBEEFC0DE, 1
_PAGE_SIZES = [1 << bits for bits in range(12, 17)]
_BRANCH, _LEAF = 1, 2
_LARGE = 1
_KEY_BYTES = 8
_TREE_FLAGS, _INTEGER_KEYS = 0x7E, 8
_DEEPEST = 32  # LMDB's own cursors hold no deeper a path.


class _Fault(Exception):
    pass


_SYMPTOMS = _Fault, struct.error, LookupError, TypeError, ValueError  # Of reading a damaged page.


class Commit(NamedTuple):
    """One state of the file. The commit after next takes its place in pages 0 and 1, and only the one
    after that can reuse its pages. So whatever has been read of it is right if it still `stands`.
    """

    number: int
    page_bytes: int
    size: int  # To the end of its last page.
    depth: int
    root: int

    def stands(self, file: memoryview) -> bool:
        return _commit_in(file, self.page_bytes, self.number % 2) == self

    def is_latest(self, file: memoryview) -> bool:
        first, second = _NUMBER.unpack_from(file), _NUMBER.unpack_from(file, self.page_bytes)
        return max(first + second) == self.number


def latest_commit(file: memoryview) -> Commit | None:
    """None if the file does not begin as LMDB's do."""
    if len(file) < _START.size:
        return None
    *_, page_bytes = start = _START.unpack_from(file)
    if page_bytes not in _PAGE_SIZES or len(file) < 2 * page_bytes:
        return None
    if not start == _START.unpack_from(file, page_bytes) == (_MAGIC, _VERSION, page_bytes):
        return None
    commit = max(_commit_in(file, page_bytes, page) for page in (0, 1))
    return commit if commit.size >= 2 * page_bytes else None


def _commit_in(file: memoryview, page_bytes: int, page: int) -> Commit:
    *_, depth, root, last_page, number = _META.unpack_from(file, page * page_bytes)
    return Commit(number, page_bytes, (last_page + 1) * page_bytes, depth, root)


def first_value(file: memoryview, commit: Commit) -> bytes:
    """The small value under key 0. Empty if there is none, or the way to it is damaged."""
    try:
        data, nodes = _leaf(file, commit, 0)
        size, flags, _ = _NODE.unpack_from(data, nodes[0])
    except _SYMPTOMS:
        return b""
    start = nodes[0] + _NODE.size + _KEY_BYTES
    return data[start : start + size] if not flags and _key_of(data, nodes[0]) == bytes(_KEY_BYTES) else b""


def offsets_near(file: memoryview, commit: Commit, key: int) -> dict[int, int]:
    """Where each large value lies that shares a leaf with `key`. Empty if the way is damaged.

    LMDB's own lookup finds one value for this price, and reads it too, one disk page at a time.
    """
    page_bytes = commit.page_bytes
    try:
        data, nodes = _leaf(file, commit, key)
        # A record at every byte, with room for a last node that is shorter.
        records = np.ndarray(page_bytes, _LARGE_NODE, data + bytes(_LARGE_NODE.itemsize), strides=1)
        leaf = records[np.array(nodes)]
    except _SYMPTOMS:
        return {}
    leaf = leaf[(leaf["flags"] == _LARGE) & (leaf["page"] < commit.size // page_bytes)]
    return dict(zip(leaf["key"].tolist(), (leaf["page"] * page_bytes + _PAGE.size).tolist()))


def _leaf(file: memoryview, commit: Commit, key: int) -> tuple[bytes, memoryview]:
    """A copy of the page in which a key belongs, and the offsets of its nodes."""
    _require(0 < commit.depth < _DEEPEST)
    file, page, page_bytes = file[: commit.size], commit.root, commit.page_bytes
    for level in reversed(range(commit.depth)):
        data = bytes(file[page * page_bytes : (page + 1) * page_bytes])
        _, _, offsets_end, _ = _PAGE.unpack_from(data)
        nodes = memoryview(data)[_PAGE.size : offsets_end].cast("H")
        if level:  # A branch's first key is not used.
            after = bisect_right(nodes, key.to_bytes(_KEY_BYTES), 1, key=partial(_key_of, data))
            low, high, _ = _NODE.unpack_from(data, nodes[after - 1])
            page = low | high << 32
    return data, nodes


def _key_of(page: bytes, node: int) -> bytes:
    return page[node + _NODE.size : node + _NODE.size + _KEY_BYTES]


def audit(file: memoryview, commit: Commit) -> list[tuple[int, int, int]] | None:
    """Each value's key, offset and size, if both trees are in order and no page has two uses.

    It reads about a thousandth of the file. LMDB trusts its list of free pages: with one bit of that
    flipped, a write aborts the process or lands on a live value.
    """
    try:
        return _Audit(file, commit.page_bytes, commit.number).values
    except _SYMPTOMS:
        return None


def _require(condition: object) -> None:
    if not condition:
        raise _Fault


class _Audit:
    def __init__(self, file: memoryview, page_bytes: int, commit: int) -> None:
        self._file, self._page_bytes = file, page_bytes
        meta = _META.unpack_from(file, commit % 2 * page_bytes)
        free_flags, free_depth, free_root, flags, depth, root, last_page, its_commit = meta
        _require(its_commit == commit and (last_page + 1) * page_bytes <= len(file))
        _require((free_flags & _TREE_FLAGS, flags) == (_INTEGER_KEYS, 0))
        self._taken = bytearray(last_page + 1)
        self._take(0, 2)
        self.values = []
        for key, start, size, first in self._values(depth, root, ">Q", 2**64):
            self.values.append((key, start, size))
            if first:
                self._take(first, -(-(_PAGE.size + size) // page_bytes))
        taken = np.frombuffer(self._taken, np.uint8)
        for _, start, size, first in self._values(free_depth, free_root, "=Q", commit + 1):
            if first:
                _require(first <= last_page)
                self._take(first, count := struct.unpack_from("=I", file, start - 4)[0])
                _require(_PAGE.size + size <= count * page_bytes)
            listed = np.frombuffer(file[start : start + size], np.uint64)
            _require(len(listed) and listed[0] < len(listed))  # A count, and then that many pages.
            free = listed[1 : 1 + int(listed[0])]
            _require((free[1:] < free[:-1]).all() and (free <= last_page).all() and not taken[free].any())
            taken[free] = 1

    def _take(self, first: int, count: int) -> None:
        _require(first + count <= len(self._taken) and self._taken.find(1, first, first + count) < 0)
        self._taken[first : first + count] = b"\1" * count

    def _values(
        self, depth: int, page: int, key_format: str, stop: int, least: int = 0
    ) -> Iterator[tuple[int, int, int, int]]:
        """The key, offset, size and first page (0 if small) of each value under a page with bounded keys."""
        if not depth:
            _require(page == 2**64 - 1)
            return
        self._take(page, 1)
        file, base = self._file, page * self._page_bytes
        number, kind, lower, upper = _PAGE.unpack_from(file, base)
        _require((number, kind) == (page, _LEAF if depth == 1 else _BRANCH) and depth < _DEEPEST)
        _require(_PAGE.size < lower <= upper < self._page_bytes and not lower % 2)
        keys: list[int] = []
        children, used = [], 0
        for offset in file[base + _PAGE.size : base + lower].cast("H"):
            _require(upper <= offset <= self._page_bytes - _NODE.size)
            size, flags, key_size = _NODE.unpack_from(file, base + offset)
            start = base + offset + _NODE.size + key_size
            held = 0 if kind == _BRANCH else 8 if flags == _LARGE else size
            used += _NODE.size + key_size + held + held % 2
            _require(start + held <= base + self._page_bytes)
            if kind == _BRANCH and not keys:
                keys.append(least)  # A branch's first key is not used.
            else:
                _require(key_size == _KEY_BYTES)
                keys.append(struct.unpack_from(key_format, file, start - _KEY_BYTES)[0])
            if kind == _BRANCH:
                children.append(size | flags << 32)
            elif flags:
                (first,) = struct.unpack_from("=Q", file, start)
                _require(flags == _LARGE and first)
                yield keys[-1], first * self._page_bytes + _PAGE.size, size, first
            else:
                yield keys[-1], start, size, 0
        _require(used == self._page_bytes - upper and least <= keys[0])
        _require(all(map(int.__lt__, keys, following := [*keys[1:], stop])))
        for child, key, next_key in zip(children, keys, following):
            yield from self._values(depth - 1, child, key_format, next_key, key)
