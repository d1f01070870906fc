"""Candidates chosen before a search, against the same condition on an ordinary table."""

import json

import apsw
import numpy as np
import pytest

import tsdb
from tests.search.data import last_search
from tsdb.dbapi import lists
from tsdb.extension.arguments import among_ids
from tsdb.search import candidates

VALUES = [1, 2, 2.0, 2.5, "2", "2.0", " 3", "10", "!", "a", "A", "a ", "ab", "", b"2", None]
TYPES = {"n": "INTEGER", "r": "REAL", "s": "TEXT", "u": "", "b": "BLOB"}
ROWS = 5 * len(VALUES)


@pytest.fixture(params=["", "INDEXED"])
def mixed(con, request, monkeypatch):
    """Row i is at distance i from [0]. Grouping is made eager without an index, so both ways are tried."""
    if not request.param:
        monkeypatch.setattr(candidates, "_SCANS_BEFORE_GROUPING", 0)
        monkeypatch.setattr(candidates, "_LEAST_GROUP", 1)
    columns = [f"{name} {kind}" for name, kind in TYPES.items()]
    con.executescript(f"""
        CREATE VIRTUAL TABLE t USING tsdb({", ".join(f"{column} {request.param}" for column in columns)});
        CREATE TABLE plain(id INTEGER PRIMARY KEY, {", ".join(columns)});
        CREATE TABLE probes({", ".join(columns)});
        CREATE TABLE nobody(n)""")
    con.executemany("INSERT INTO probes VALUES (?1, ?1, ?1, ?1, ?1)", zip(VALUES))
    for part in range(5):
        con.execute("INSERT INTO plain SELECT NULL, * FROM probes")
        con.execute(
            "INSERT INTO t SELECT id, json_array(id), n, r, s, u, b FROM plain WHERE id > ?",
            [part * len(VALUES)],
        )
        if part == 3:
            con.execute("INSERT INTO t(t) VALUES ('optimize')")
    return con


def check(con, condition, values=(), paging="LIMIT 99"):
    expected = con.execute(f"SELECT id FROM plain WHERE {condition} ORDER BY id {paging}", values).fetchall()
    sql = f"SELECT id FROM t WHERE series MATCH '[0]' AND ({condition}) ORDER BY match_distance {paging}"
    assert con.execute(sql, values).fetchall() == expected, (condition, values)
    return expected


@pytest.mark.parametrize("column", TYPES)
def test_comparisons_follow_sqlites_affinity(mixed, column):
    for comparison in "=", "<>", "<", ">=", "IS", "IS NOT", "LIKE":
        for number, value in enumerate(VALUES, 1):
            check(mixed, f"{column} {comparison} ?", [value])
            for source in "nsu" if comparison != "LIKE" else "":  # A subquery has its column's affinity.
                condition = f"{column} {comparison} (SELECT {source} FROM probes WHERE rowid = ?)"
                sql = f"SELECT sum(id * id) FROM {{}} WHERE {condition}"
                found, expected = (
                    mixed.execute(sql.format(name), [number]).fetchall() for name in ("t", "plain")
                )
                assert found == expected, (condition, value)
        check(mixed, f"{column} {comparison} 'a' COLLATE NOCASE")
        check(mixed, f"{column} {comparison} CAST(2 AS INTEGER)")


@pytest.mark.parametrize("column", [*TYPES, "id"])
def test_lists_follow_sqlites_affinity(mixed, column):
    for at in range(0, len(VALUES), 2):
        check(mixed, f"{column} IN (?, ?)", VALUES[at : at + 2])
        for source in TYPES:
            check(mixed, f"{column} IN (SELECT {source} FROM probes WHERE rowid IN (?1 + 1, ?1 + 2))", [at])
    for many in range(2, 900), [*map(str, range(900)), "a"], [*range(900), 2.5]:
        check(mixed, f"{column} IN (SELECT value FROM json_each(?))", [json.dumps(list(many))])


@pytest.mark.parametrize(
    "condition",
    [
        "n <> 2", "s <> 'a'", "u <> 2", "n <> 1 AND s <> 'a'", "n IS NOT 2", "n IS NULL", "s IS NOT NULL",
        "s IS 'a'", "n IN (1, 2)", "s IN ('a', 'ab') AND n <> 'ab'", "n = 1 OR n = 2", "s LIKE 'a%'",
        "s GLOB '*b'",
        "n IN (SELECT n FROM probes WHERE rowid < 3)", "id IN (3, 70, 999)", "id <> 1", "n <> NULL",
    ],
)  # fmt: skip
def test_only_the_rows_that_pass_are_searched(mixed, condition):
    passing = len(check(mixed, condition))
    check(mixed, condition, paging="LIMIT 1")
    assert last_search(mixed)["candidates"] == passing


def test_conditions_that_sqlite_keeps_to_itself(mixed):
    for condition in "n NOT IN (1, 2)", "n = 1 OR s = 'a'", "NOT n = 2", "s COLLATE NOCASE IN ('a', 'b')":
        assert check(mixed, condition)
    collated = "s IN (SELECT 'a' COLLATE NOCASE FROM probes)"
    assert len(expected := check(mixed, collated)) == 10
    assert mixed.execute(f"SELECT id FROM t WHERE {collated} ORDER BY id").fetchall() == expected
    mixed.execute(f"CREATE VIEW v AS SELECT *, match_distance FROM t WHERE {collated}")
    assert (
        mixed.execute("SELECT id FROM v WHERE series MATCH '[0]' AND n IN ('a', 'A') LIMIT 99").fetchall()
        == expected
    )


@pytest.mark.parametrize("indexed", ["", "INDEXED"])
@pytest.mark.parametrize(
    "items", ["SELECT 'a' COLLATE NOCASE", "VALUES ('a ' COLLATE RTRIM), ('A' COLLATE RTRIM)"]
)
def test_a_list_keeps_its_collation_wherever_it_is_written(con, indexed, items):
    tsdb.register(own := apsw.Connection(":memory:"))
    select, both = f"SELECT id FROM t WHERE s IN ({items})", [(1,), (2,)]
    keep = f"INSERT INTO kept {select}"
    for db, run_script in (con, con.executescript), (own, own.execute):
        run_script(f"""
            CREATE VIRTUAL TABLE t USING tsdb(s TEXT {indexed}); CREATE TABLE kept(id); CREATE TABLE bell(x);
            INSERT INTO t(series, s) VALUES ('[1]', 'a'), ('[2]', 'A'), ('[3]', 'b');
            {keep};
        """)
        db.executemany(f"{keep} AND ?", [[1]])
        assert sorted(db.execute(select)) == both
        run_script(f"CREATE TEMP TRIGGER ring AFTER INSERT ON bell BEGIN {keep}; END")
        db.execute("INSERT INTO bell VALUES (1)")
        assert sorted(db.execute("SELECT id FROM kept")) == sorted(3 * both)
        run_script(f"DROP TRIGGER ring; CREATE VIEW v AS {select}")
        assert sorted(db.execute("SELECT id FROM v")) == both


def test_a_plain_list_uses_the_index(con):
    con.execute("CREATE VIRTUAL TABLE t USING tsdb(s TEXT INDEXED)")
    [(*_, plan)] = con.execute("EXPLAIN QUERY PLAN SELECT id FROM t WHERE s IN ('a', 'b')")
    assert '"filter"' in plan


def test_an_empty_list_needs_no_search(mixed):
    check(mixed, "1")
    before = last_search(mixed)["search_id"]
    for condition in "n IN ()", "n IN (SELECT n FROM nobody)", "s IN ('a', 'A') AND id IN nobody":
        assert check(mixed, condition) == []
    assert last_search(mixed)["search_id"] == before
    assert check(mixed, "n IN nobody", paging="") == []


def test_a_list_that_is_empty_only_for_a_later_row(mixed, monkeypatch):
    monkeypatch.setattr(lists, "_MOST_HELD", 5)
    sql = """SELECT p.id, (SELECT min(id) FROM {}
                 AND n IN (SELECT n FROM probes WHERE rowid BETWEEN p.id AND 2 OR p.id < ?1 / 2))
             FROM plain AS p WHERE p.id <= ?1"""
    for rows in 3, 30:
        expected = mixed.execute(sql.format("plain WHERE 1"), [rows]).fetchall()
        assert list(mixed.execute(sql.format("t WHERE series MATCH '[0]'"), [rows])) == expected


def test_an_empty_list_where_the_statement_cannot_be_run_again(mixed):
    select = "SELECT id FROM t WHERE series MATCH '[0]' AND n IN (SELECT n FROM nobody) LIMIT 1"
    mixed.execute(select).close()
    mixed.executescript(select)
    assert mixed.execute(f"INSERT INTO nobody {select}").rowcount == 0
    tsdb.register(own := apsw.Connection(":memory:"))
    own.execute(
        "CREATE VIRTUAL TABLE t USING tsdb(n); CREATE TABLE nobody(n); INSERT INTO t VALUES (1, '[1]', 1)"
    )
    assert own.execute(select).fetchall() == []


def test_what_is_kept_of_a_filter_follows_writes(mixed):
    mixed.commit()
    for change in "UPDATE {} SET n = 7 WHERE n = 2 AND id < 20", "DELETE FROM {} WHERE id % 3 = 0", None:
        check(mixed, "n <> 2")
        for table in ("t", "plain") if change else ():
            mixed.execute(change.format(table))
        if not change:
            mixed.rollback()
        check(mixed, "n <> 2")
    assert len(check(mixed, "s LIKE ?", ["%A"])) == 10
    mixed.execute("PRAGMA case_sensitive_like = 1")
    assert len(check(mixed, "s LIKE ?", ["%A"])) == 5
    assert len(check(mixed, "s LIKE ?", ["%B"])) == 0
    mixed.execute("PRAGMA case_sensitive_like = 0")
    assert len(check(mixed, "s LIKE ?", ["%B"])) == 5


def test_a_filter_sees_another_connections_update(tmp_path):
    with tsdb.connect(tmp_path / "a.db") as writer:
        writer.execute("CREATE VIRTUAL TABLE t USING tsdb(patient)")
        writer.insert("t", [[1], [2]], patient=[7, 8])
    reader, sql = (
        tsdb.connect(tmp_path / "a.db"),
        "SELECT id FROM t WHERE series MATCH '[0]' AND patient <> 7",
    )
    assert reader.execute(sql).fetchall() == [(2,)]
    with writer:
        writer.execute("UPDATE t SET patient = 15 - patient")
    assert reader.execute(sql).fetchall() == [(1,)]
    reader.close()
    writer.close()


@pytest.mark.parametrize("index", ["", "INDEXED"])
def test_leaving_out_each_patient_of_many_rows(con, index):
    numbers = np.arange(40_000)
    con.execute(f"CREATE VIRTUAL TABLE t USING tsdb(patient INTEGER {index})")
    con.insert("t", numbers[:, None], ids=numbers, patient=numbers // 2000)
    for patient in range(19):
        sql = "SELECT id FROM t WHERE series MATCH json_array(?1 * 2000 + 1500) AND patient <> ?1 LIMIT 1"
        assert con.execute(sql, [patient]).fetchall() == [(patient * 2000 + 2000,)]
        if index or patient > 4:
            assert last_search(con)["candidates"] == 38_000


def test_many_ids_through_writes_and_a_rollback(con, rng):
    ids = np.unique(np.r_[np.arange(6000), rng.integers(-(2**63), 2**63 - 1, 3000), -(2**63), 2**63 - 2])
    con.execute("CREATE VIRTUAL TABLE t USING tsdb()")
    con.insert("t", rng.normal(size=(len(ids), 2)), ids=ids)
    con.execute("INSERT INTO t(id, series) VALUES (6001, ?), (6002, ?)", [np.zeros(40_000), np.zeros(40_000)])
    con.commit()
    for change in (
        "DELETE FROM t WHERE id BETWEEN 0 AND 500",
        "UPDATE t SET series = '[1]' WHERE id BETWEEN 600 AND 650",
        "INSERT INTO t(id, series) VALUES (7, '[1]'), (6003, '[2]')",
        "ROLLBACK",
    ):
        con.execute(change)
        present = {row for (row,) in con.execute("SELECT id FROM t")}
        wanted = np.r_[rng.choice(ids, 5000), 7, 6001, 6003, 6004, 2**63 - 1]
        for among in tsdb.ids(wanted), json.dumps(wanted.tolist()):
            found = con.execute("SELECT id FROM dtw_range('[0]', 1e9) WHERE among = ? ORDER BY id", [among])
            assert [row for (row,) in found] == sorted(present.intersection(wanted.tolist()))
        assert set(con.knn("t", [[0]], 9999, among=tsdb.ids(wanted))[0][0]) == present.intersection(wanted)


def test_long_json_is_parsed_in_parts_that_can_be_interrupted():
    text, polls = json.dumps(list(range(200_000))), []
    assert among_ids(f" {text}\n", lambda: polls.append(1)).tolist() == list(range(200_000))
    assert len(polls) > 4
    long = text[: text.index(",", 1 << 18)]
    for bad in (
        text[:-1],
        f"{text},1]",
        f"{long}, ]",
        f"{long},,1]",
        f"[{' ' * (1 << 18)},1]",
        tsdb.ids(range(9999))[:-1],
    ):
        with pytest.raises(tsdb.ProgrammingError, match="JSON array of ids"):
            among_ids(bad, bool)
