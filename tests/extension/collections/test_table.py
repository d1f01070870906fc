"""Declaring and changing collections through SQL, beside an ordinary table where the two should agree."""

from contextlib import closing

import apsw
import numpy as np
import pytest

import tsdb
from tests.store.helpers import contents, numbered, problems, walks


@pytest.fixture
def con(con):
    con.execute("CREATE VIRTUAL TABLE t USING tsdb(tag TEXT UNIQUE, size INTEGER INDEXED)")
    yield con
    assert problems(con) == []


@pytest.mark.parametrize("autocommit", [False, True])
@pytest.mark.parametrize("policy", ["ABORT", "FAIL", "IGNORE", "REPLACE", "ROLLBACK"])
@pytest.mark.parametrize(
    "statement",
    [
        "INSERT OR {} INTO {}(id, tag, series) VALUES (4, 'd', '[4]'), (1, 'b', '[5]'), (6, 'f', '[6]')",
        "INSERT OR {} INTO {}(id, series) VALUES (4, '[4]'), (5, NULL), (6, '[6]')",
        "UPDATE OR {} {} SET tag = iif(id = 2, 'c', tag || id), size = '7' WHERE id < 3",
        "UPDATE OR {} {} SET id = 9 - 3 * id WHERE id < 3",
    ],
)
def test_conflicts_end_as_in_an_ordinary_table(policy, statement, autocommit):
    outcomes = []
    for table in (
        "VIRTUAL TABLE t USING tsdb(tag TEXT UNIQUE, size INTEGER)",
        "TABLE t(id INTEGER PRIMARY KEY AUTOINCREMENT, series NOT NULL, tag TEXT UNIQUE, size INTEGER)",
    ):
        with closing(tsdb.connect(":memory:", autocommit=autocommit)) as con:
            con.execute(f"CREATE {table}")
            con.execute("INSERT INTO t(tag, series) VALUES ('a', '[1]'), ('b', '[2]'), ('c', '[3]')")
            try:
                cursor = con.execute(statement.format(policy, "t"))
                outcome = cursor.rowcount, cursor.lastrowid
            except tsdb.IntegrityError as error:
                outcome = str(error).split(":")[0]
            rows = con.execute("SELECT id, tag, size, ts_json(series) FROM t ORDER BY id").fetchall()
            outcomes.append((outcome, con.in_transaction, rows, problems(con)))
    assert outcomes[0] == outcomes[1]


def test_automatic_ids_are_never_reused(con):
    assert con.insert("t", walks(3)).tolist() == [1, 2, 3]
    con.execute("UPDATE t SET id = 10 WHERE id = 3")
    con.execute("DELETE FROM t")
    assert con.execute("INSERT INTO t(series) VALUES ('[1]')").lastrowid == 11
    con.execute("INSERT INTO t(id, series) VALUES (?, '[1]')", [2**63 - 1])
    with pytest.raises(tsdb.DataError, match="automatic ids"):
        con.insert("t", walks(1))


@pytest.mark.parametrize(("given", "stored"), [("' 7'", 7), ("7.0", 7), ("'-1e2'", -100), ("0", 0)])
def test_ids_have_integer_affinity(con, given, stored):
    con.execute(f"INSERT INTO t(id, series) VALUES ({given}, '[1]')")
    assert con.execute("SELECT id, rowid FROM t").fetchall() == [(stored, stored)]


@pytest.mark.parametrize("given", ["7.5", "'seven'", "'1_0'", "x'37'", "1e19", "'nan'"])
def test_other_ids_are_refused(con, given):
    with pytest.raises(tsdb.DataError, match="integer"):
        con.execute(f"INSERT INTO t(id, series) VALUES ({given}, '[1]')")


def test_a_bad_row_undoes_its_statement_alone(con):
    con.insert("t", rows := walks(3000))
    bad = walks(9000)
    bad[-1, 5] = np.nan
    with pytest.raises(tsdb.DataError, match="row 8999 .* position 5"):
        con.insert("t", bad)
    with pytest.raises(tsdb.DataError, match="row 3000"):
        con.execute("UPDATE t SET series = iif(id < 3000, '[1]', '[null]')")
    with pytest.raises(tsdb.IntegrityError, match="t.tag"):
        con.insert("t", rows, tag="same")
    con.commit()
    assert contents(con) == numbered(rows)


def test_a_cursor_goes_on_across_merges_and_rollbacks(con):
    con.insert("t", rows := walks(600))
    con.commit()
    cursor, seen = con.execute("SELECT id, series FROM t"), {}
    for row, series in cursor:
        seen[row] = series.tobytes()
        con.execute("DELETE FROM t WHERE id = ?", [row])
        if row % 250 == 0:
            con.rollback()
    assert seen == numbered(rows)


@pytest.mark.parametrize(("channels", "dtype"), [(1, "float64"), (3, "float32")])
def test_appends_read_back_across_chunks(con, rng, channels, dtype):
    con.execute(f"CREATE VIRTUAL TABLE r USING tsdb(channels={channels}, dtype='{dtype}')")
    chunk = {1: 8176, 3: 5450}[channels]
    sizes = 5, 1, 5000, chunk - 5006, 1, 3 * chunk, 7, chunk - 8, 40000
    whole = rng.normal(size=(sum(sizes), channels)).astype(dtype)
    first, *rest = np.split(whole, np.cumsum(sizes)[:-1])
    con.insert("r", [first])
    for part in rest:
        con.append("r", 1, part)
    con.execute("UPDATE r SET id = 2")
    assert con.execute("SELECT series FROM r WHERE id = 2").fetchone()[0].tobytes() == whole.tobytes()
    with pytest.raises(tsdb.DataError, match="no row 1"):
        con.append("r", 1, first)


def test_rename_and_drop_roll_back(con):
    con.insert("t", rows := walks(600))
    con.commit()
    con.executescript('BEGIN; ALTER TABLE t RENAME TO "odd "" name"')
    con.insert('odd " name', rows)
    con.execute('DROP TABLE "odd "" name"')
    assert con.execute("SELECT name FROM sqlite_schema WHERE name GLOB 'tsdb_1*'").fetchall() == []
    con.rollback()
    assert contents(con) == numbered(rows)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("x INTEGER DEFAULT 1", "DEFAULT"),
        ("x NOT NULL", "NOT NULL"),
        ("UNIQUE(x)", "UNIQUE"),
        ("x, X", "twice"),
        ("series BLOB", "tsdb's own"),
        ("lenght=3", "lenght"),
        ("length=0", "length"),
        ("length=2147483648", "length"),
        ("channels=1025", "channels"),
        ("dtype='int8'", "dtype"),
        ("band=0.1", "10%"),
        (", ".join(f"c{number}" for number in range(501)), "at most 500"),
    ],
    ids=lambda text: text[:20],
)
def test_bad_declarations_are_refused(con, arguments, message):
    with pytest.raises(tsdb.DatabaseError, match=message):
        con.execute(f"CREATE VIRTUAL TABLE u USING tsdb({arguments})")
    assert con.execute("SELECT name FROM tsdb_collections").fetchall() == [("t",)]


def test_the_most_channels_and_columns_work(con, rng):
    con.execute(f"CREATE VIRTUAL TABLE u USING tsdb(channels=1024, {', '.join(f'c{n}' for n in range(500))})")
    rows = [rng.normal(size=(length, 1024)) for length in (1, 31, 32, 33)]
    con.insert("u", rows, c499=[1, 2, 3, 4])
    stored = con.execute("SELECT series FROM u ORDER BY c499").fetchall()
    assert [series.tobytes() for (series,) in stored] == [row.tobytes() for row in rows]


def test_collections_outside_main_are_refused(con, path):
    with closing(tsdb.connect(":memory:")) as other:
        other.execute("ATTACH ? AS aux", [str(path)])
        for sql in "SELECT * FROM aux.t", "CREATE VIRTUAL TABLE temp.u USING tsdb()":
            with pytest.raises(tsdb.NotSupportedError, match="main database"):
                other.execute(sql)


def test_first_use_after_another_connection_changed_the_schema(con, path):
    with closing(tsdb.connect(path)) as other:
        other.execute("SELECT * FROM sqlite_schema").fetchall()
        con.execute("CREATE TABLE own(x)")
        assert other.execute("DELETE FROM t").rowcount == 0


@pytest.mark.parametrize(
    "setting", ["journal_mode = DELETE", "locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL"]
)
def test_an_applications_own_connection_reuses_pages(tmp_path, setting):
    with closing(apsw.Connection(str(tmp_path / "own.db"))) as db:
        tsdb.register(db)
        db.execute(f"PRAGMA {setting}; CREATE VIRTUAL TABLE t USING tsdb()").fetchall()
        sizes = []
        for _ in range(10):
            db.execute("DELETE FROM t")
            db.execute("INSERT INTO t(series) VALUES (?)", [tsdb.pack(np.ones(50000))])
            sizes.append((tmp_path / "own.db-lmdb").stat().st_size)
        assert sizes[-1] < 4 * sizes[0]
        assert problems(db) == []


def test_an_applications_row_factory_and_pragmas_leave_tsdb_alone():
    with closing(apsw.Connection(":memory:")) as db:
        tsdb.register(db)
        db.row_trace = lambda cursor, row: {
            name: value for (name, _), value in zip(cursor.get_description(), row)
        }
        db.execute("PRAGMA reverse_unordered_selects = ON; CREATE VIRTUAL TABLE t USING tsdb()")
        db.executemany("INSERT INTO t(series) VALUES (?)", zip(map(tsdb.pack, rows := walks(1500, 200))))
        db.execute("DELETE FROM t WHERE id % 3 = 0")
        found = db.execute("SELECT * FROM dtw_knn(?, 1, 't', 0)", [tsdb.pack(rows[6])]).fetchall()
        assert found == [{"id": 7, "distance": 0}]
        assert db.execute("SELECT * FROM tsdb_check").fetchall() == []


def test_half_a_write_on_an_applications_connection_cannot_be_committed():
    with closing(apsw.Connection(":memory:")) as db:
        tsdb.register(db)
        db.execute("CREATE VIRTUAL TABLE t USING tsdb(); BEGIN")
        db.authorizer = lambda action, table, *_: (action, table) == (apsw.SQLITE_INSERT, "tsdb_1_buffer")
        with pytest.raises(apsw.AuthError):
            db.execute("INSERT INTO t(series) VALUES ('[1]')")
        for sql in "SELECT * FROM t", "COMMIT":
            with pytest.raises(tsdb.OperationalError, match="half way"):
                db.execute(sql)
        assert (db.in_transaction, db.execute("SELECT * FROM t").fetchall(), problems(db)) == (False, [], [])


@pytest.mark.parametrize("stop", ["interrupt", "raise"])
def test_a_stopped_load_is_undone(con, stop):
    con.insert("t", rows := walks(600))
    con.on_progress(lambda *_: con.interrupt() if stop == "interrupt" else 1 / 0)
    with pytest.raises((tsdb.OperationalError, ZeroDivisionError), match="interrupt|zero"):
        con.insert("t", walks(30000))
    con.on_progress(None)
    con.commit()
    assert contents(con) == numbered(rows)


def test_a_recording_too_long_for_one_value_is_refused_unread():
    with closing(apsw.Connection(":memory:")) as db:
        tsdb.register(db)
        db.execute("CREATE VIRTUAL TABLE t USING tsdb()")
        db.execute("INSERT INTO t(series) VALUES (?)", [tsdb.pack(np.ones(40000))])
        db.limit(apsw.SQLITE_LIMIT_LENGTH, 100_000)
        with pytest.raises(tsdb.DataError, match="row 1 has 40000 points"):
            db.execute("SELECT series FROM t").fetchall()
        db.execute("UPDATE t SET id = 2")
        assert problems(db) == []


def test_rows_that_a_trigger_ignores_are_not_taken_off_the_count(con):
    con.executescript("""
        INSERT INTO t(id, series) VALUES (1, '[1]');
        CREATE TABLE inbox(id);
        CREATE TRIGGER copy AFTER INSERT ON inbox BEGIN
            INSERT OR IGNORE INTO t(id, series) VALUES (new.id, '[2]');
        END""")
    assert con.execute("INSERT INTO inbox VALUES (1), (2)").rowcount == 2
    assert con.execute("INSERT OR IGNORE INTO t(id, series) VALUES (2, '[3]'), (3, '[3]')").rowcount == 1
