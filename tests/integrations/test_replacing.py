"""What pandas and SQLAlchemy must not quietly do to a collection."""

import numpy as np
import pandas as pd
import pytest
import sqlalchemy as sa

import tsdb

pytestmark = pytest.mark.filterwarnings("ignore:pandas only supports")


@pytest.fixture
def engine(con, path):
    with con:
        con.execute("CREATE VIRTUAL TABLE Beats USING tsdb()")
        con.insert("Beats", [[1, 2]])
    engine = sa.create_engine(f"sqlite+tsdb:///{path}")
    yield engine
    engine.dispose()


def test_to_sql_replaces_plain_tables_only(con, engine):
    frame = pd.DataFrame({"series": [np.ones(2)]})
    for target in con, engine:
        with pytest.raises((tsdb.NotSupportedError, sa.exc.NotSupportedError), match="if_exists='append'"):
            frame.to_sql("Beats", target, if_exists="replace", index=False)
        assert frame.to_sql("plain", target, if_exists="replace", index=False) == 1
    assert con.execute("SELECT name, rows FROM tsdb_collections").fetchall() == [("Beats", 1)]
    con.execute("DROP TABLE Beats")


def test_an_explicit_returning_is_refused(engine):
    table = sa.Table("Beats", sa.MetaData(), autoload_with=engine)
    with engine.begin() as connection, pytest.raises(sa.exc.NotSupportedError, match="lastrowid"):
        connection.execute(table.insert().values(series=[3, 4]).returning(table.c.id))


def test_an_edit_in_place_is_refused_rather_than_lost(engine):
    table = sa.Table("Beats", sa.MetaData(), autoload_with=engine)
    with engine.connect() as connection, pytest.raises(ValueError, match="read-only"):
        connection.scalar(sa.select(table.c.series))[0] = 5
