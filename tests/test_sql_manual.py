import re
from pathlib import Path

import apsw
import pytest

import tsdb

DOCS = Path(__file__).parents[1] / "docs"
MANUAL = "".join(page.read_text(encoding="utf-8") for page in DOCS.glob("*.md"))


def shown(value):
    return f"{value:.3g}" if isinstance(value, float) else str(value)


@pytest.mark.parametrize("page", ["sql", "readings", "nearest", "patterns", "unusual", "motifs"])
def test_the_examples_give_the_results_shown(con, page):
    text = (DOCS / f"{page}.md").read_text(encoding="utf-8")
    script = "".join(re.findall(r"```sql\n(.*?)```", text, re.DOTALL))
    examples = re.findall(r"(.*?;)\n((?:-- [^\n]*\n)*)", script, re.DOTALL)
    assert examples and "".join(f"{sql}\n{result}" for sql, result in examples) == script
    for sql, result in examples:
        assert "".join(f"-- {' | '.join(map(shown, row))}\n" for row in con.execute(sql)) == result, sql


def test_everything_that_sql_is_given_is_documented():
    listing = "SELECT name FROM pragma_function_list UNION SELECT name FROM pragma_module_list"
    db = apsw.Connection(":memory:")
    builtin = set(db.execute(listing))
    tsdb.register(db)
    ours = [name for (name,) in set(db.execute(listing)) - builtin]
    assert {"dtw", "dtw_knn", "tsdb"} <= set(ours)
    assert [name for name in ours if not re.search(rf"`{name}[`(]|USING {name}\(", MANUAL)] == []


def test_every_column_and_recipe_is_documented(con):
    for table, page in ("tsdb_io", "sql"), ("tsdb_collections", "sql"), ("dtw_find", "patterns"):
        text = (DOCS / f"{page}.md").read_text(encoding="utf-8")
        columns = con.execute("SELECT name FROM pragma_table_info(?)", [table]).fetchall()
        assert columns and [name for (name,) in columns if f"`{name}`" not in text] == []
    assert set(re.findall(r"\(\.\./sql/(.*?)\)", MANUAL)) == {file.name for file in DOCS.parent.glob("sql/*")}
