"""Random histories, against a dict and brute force."""

import numpy as np
import pytest

import tsdb
from tests.naive import dtw as naive
from tests.store.helpers import problems


class History:
    """Each `do_` method changes the database and the model alike."""

    def __init__(self, path, seed):
        self.path, self.rng = path, np.random.default_rng(seed)
        self.channels, self.dtype = (1, 2)[seed % 2], ("float64", "float32")[seed // 2 % 2]
        self.lengths = (12, 17, 16) if seed % 3 else (12,)
        self.con, self.other = self.connect(), self.connect()
        self.name, self.rows = "t", {}  # id: (tag, series)
        self.saved = []  # The states that the transaction and each savepoint began with.
        self.snapshot = None  # The rows that `other` is held at.
        self.create()

    def connect(self):
        con = tsdb.connect(self.path, autocommit=True, threads=int(self.rng.integers(1, 3)))
        con.execute("PRAGMA synchronous = OFF")
        return con

    def create(self):
        options = f"channels={self.channels}, dtype='{self.dtype}'"
        self.con.execute(f"CREATE VIRTUAL TABLE {self.name} USING tsdb(tag INTEGER UNIQUE, {options})")

    def series(self, length=None):
        shape = length or self.rng.choice(self.lengths), self.channels
        return self.rng.normal(size=shape).cumsum(axis=0).astype(self.dtype)

    def number(self, stop=400):
        return int(self.rng.integers(stop))

    def some_row(self):
        return int(self.rng.choice(list(self.rows))) if self.rows else 0

    def pick(self, *choices):
        return choices[self.number(len(choices))]

    def apply(self, changes, policy, write):
        """`changes` has (old id or None, id, tag, series) for each row of one statement."""
        rows = dict(self.rows)
        for old, row, tag, series in changes:
            rivals = {other for other, (its, _) in rows.items() if other == row or its == tag} - {old}
            if rivals and policy == "error":
                with pytest.raises(tsdb.IntegrityError, match="UNIQUE"):
                    write()
                return
            if not rivals or policy == "replace":
                rows = {other: value for other, value in rows.items() if other not in rivals | {old}}
                rows[row] = tag, series
        write()
        self.rows = rows

    def new_rows(self, count):
        return [(None, self.number(3000), self.number(10**4), self.series()) for _ in range(count)]

    def policy(self):
        policy = self.pick("error", "ignore", "replace")
        return policy, "" if policy == "error" else f"OR {policy}"

    def do_insert(self):
        changes, (policy, clause) = self.new_rows(self.pick(1, 1, 5, 40)), self.policy()
        sql = (
            f"INSERT {clause} INTO {self.name}(id, tag, series) VALUES {','.join(['(?,?,?)'] * len(changes))}"
        )
        self.apply(changes, policy, lambda: self.con.execute(sql, [v for row in changes for v in row[1:]]))

    def do_load(self):
        changes, (policy, _) = self.new_rows(self.pick(1, 20, 100)), self.policy()
        _, ids, tags, batch = map(list, zip(*changes))
        self.apply(changes, policy, lambda: self.con.insert(self.name, batch, ids, policy, tag=tags))

    def do_update(self):
        if (old := self.some_row()) not in self.rows:
            return
        fields = dict(zip(("id", "tag", "series"), (old, *self.rows[old])))
        changed = self.pick(
            {"series": self.series()},
            {"id": self.number(3000)},
            {"id": self.some_row(), "series": self.series()},
            {"tag": self.rows[self.some_row()][0]},
        )
        policy, clause = self.policy()
        sql = f"UPDATE {clause} {self.name} SET {', '.join(f'{name} = ?' for name in changed)} WHERE id = ?"
        change = old, *(fields | changed).values()
        self.apply([change], policy, lambda: self.con.execute(sql, [*changed.values(), old]))

    def do_update_many(self):
        part, series = self.number(4), self.series()
        self.con.execute(f"UPDATE {self.name} SET series = ? WHERE id % 4 = ?", [series, part])
        self.rows = {row: (tag, series if row % 4 == part else old) for row, (tag, old) in self.rows.items()}

    def do_delete(self):
        start, stop = (start := self.some_row()), start + self.pick(1, 1, 300, 2000)
        self.con.execute(f"DELETE FROM {self.name} WHERE id >= ? AND id < ?", [start, stop])
        self.rows = {row: value for row, value in self.rows.items() if not start <= row < stop}

    def do_append(self):
        if (row := self.some_row()) in self.rows and len(self.rows[row][1]) < 60:
            for _ in range(self.number(4)):
                (tag, series), more = self.rows[row], self.series(self.pick(1, 4, 35))
                self.con.append(self.name, row, more)
                self.rows = self.rows | {row: (tag, np.concatenate([series, more]))}

    def do_repack(self):
        self.con.execute(f"INSERT INTO {self.name}({self.name}) VALUES ('optimize')")

    def do_rename(self):
        self.con.execute(f"ALTER TABLE {self.name} RENAME TO {(name := f't{self.number(10**9)}')}")
        self.name = name

    def do_drop(self):
        self.con.execute(f"DROP TABLE {self.name}")
        self.rows = {}
        self.create()

    def do_savepoint(self):
        self.con.execute(f"SAVEPOINT s{len(self.saved)}" if self.saved else "BEGIN")
        self.saved.append((self.name, self.rows))

    def do_rollback(self):
        if self.saved:
            depth = self.number(len(self.saved))
            self.con.execute(f"ROLLBACK TO s{depth}" if depth else "ROLLBACK")
            self.name, self.rows = self.saved[depth]
            del self.saved[depth + bool(depth) :]

    def do_release(self):
        if self.saved:
            depth = self.number(len(self.saved))
            self.con.execute(f"RELEASE s{depth}" if depth else "COMMIT")
            del self.saved[depth:]

    def do_swap(self):
        if not self.saved and not self.snapshot:
            self.con, self.other = self.other, self.con

    def do_reopen(self):
        self.con.close()
        self.name, self.rows = self.saved[0] if self.saved else (self.name, self.rows)
        self.con, self.saved = self.connect(), []
        if self.rng.random() < 0.5:
            self.other.close()
            self.con.execute("VACUUM") if self.rng.random() < 0.5 else self.con.optimize()
            self.other, self.snapshot = self.connect(), None

    def do_snapshot(self):
        if self.snapshot:
            self.compare(self.other, *self.snapshot)
            self.other.execute("COMMIT")
            self.snapshot = None
        else:
            self.other.execute("BEGIN")
            self.other.execute("SELECT count(*) FROM sqlite_schema").fetchall()
            self.snapshot = self.saved[0] if self.saved else (self.name, self.rows)

    def do_compare(self):
        self.compare(self.con, self.name, self.rows)

    def compare(self, con, name, rows):
        stored = con.execute(f"SELECT id, tag, series FROM {name}")
        assert [(row, tag, series.tobytes()) for row, tag, series in stored] == [
            (row, tag, series.tobytes()) for row, (tag, series) in sorted(rows.items())
        ]
        query = self.series(4)
        expected = naive.nearest(query, {row: series for row, (_, series) in rows.items()}, 1)[:5]
        found = con.execute("SELECT id, distance FROM dtw_knn(?, 5, ?, 1)", [query, name]).fetchall()
        assert [row for row, _ in found] == [row for row, _ in expected]
        np.testing.assert_allclose([d for _, d in found], [d for _, d in expected], rtol=1e-12)
        assert problems(con) == []


WEIGHTS = {
    "insert": 8, "load": 5, "update": 6, "update_many": 1, "delete": 4, "append": 3, "repack": 1,
    "rename": 0.5, "drop": 0.5, "savepoint": 5, "rollback": 2, "release": 3, "swap": 2, "reopen": 0.7,
    "snapshot": 1.5, "compare": 2,
}  # fmt: skip


@pytest.mark.parametrize("seed", range(4))
def test_random_history_matches_a_dict(path, small, single_file, seed):
    history, weights = History(path, seed), np.array(list(WEIGHTS.values()))
    for action in history.rng.choice(list(WEIGHTS), 120, p=weights / weights.sum()):
        getattr(history, f"do_{action}")()
    history.do_compare()
    history.con.close()
    history.other.close()
