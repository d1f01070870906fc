import numpy as np
import pandas as pd
import polars as pl
import pytest
import sqlalchemy as sa
from sqlalchemy import orm

import tsdb
from tsdb.integrations.sqlalchemy import Series


class Base(orm.DeclarativeBase):
    pass


class Beat(Base):
    __tablename__ = "beats"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    series: orm.Mapped[np.ndarray] = orm.mapped_column(Series)
    label: orm.Mapped[str | None]


@pytest.fixture
def engine(path):
    engine = sa.create_engine(f"sqlite+tsdb:///{path}?timeout=60&threads=1")
    with engine.begin() as connection:
        connection.execute(sa.text("CREATE VIRTUAL TABLE beats USING tsdb(label TEXT)"))
    yield engine
    engine.dispose()


@pytest.mark.parametrize("plain", [False, True], ids=["collection", "plain table"])
def test_orm(engine, plain):
    if plain:
        Base.metadata.drop_all(engine)
    Base.metadata.create_all(engine)
    with orm.Session(engine) as session:
        beats = [Beat(series=np.array([i, 0.0]), label="a") for i in range(4)]
        session.add_all(beats)
        session.commit()
        assert [beat.id for beat in beats] == [1, 2, 3, 4]
        assert beats[0].series.tolist() == [0, 0]
        beats[0].series = np.array([9.0, 9.0])
        session.delete(beats[1])
        session.execute(sa.update(Beat).where(sa.func.ts_length(Beat.series) == 2).values(label="b"))
        session.commit()
        session.add(Beat(series=[5, 5]))
        session.flush()
        session.rollback()
        rows = session.execute(sa.select(Beat.id, Beat.series, Beat.label)).all()
        assert [(i, s.tolist(), label) for i, s, label in rows] == [
            (1, [9, 9], "b"),
            (3, [2, 0], "b"),
            (4, [3, 0], "b"),
        ]
        assert session.scalars(sa.select(Beat).where(Beat.id > 9)).all() == []


def test_searches(engine):
    query = np.array([2.9, 0])
    with orm.Session(engine) as session:
        session.execute(sa.insert(Beat), [{"series": [i, 0]} for i in range(1, 6)])
        near = sa.func.dtw_knn(query, 2).table_valued("id", "distance")
        by_knn = sa.select(Beat).join(near, near.c.id == Beat.id).order_by(near.c.distance)
        by_match = (
            sa.select(Beat).where(Beat.series.match(query)).order_by(sa.column("match_distance")).limit(2)
        )
        for statement in by_knn, by_match:
            assert [beat.id for beat in session.scalars(statement)] == [3, 2]
        literal = str(by_match.compile(engine, compile_kwargs={"literal_binds": True}))
        assert session.connection().exec_driver_sql(literal).scalars().all() == [3, 2]


def test_reflection_sees_collections_but_not_their_insides(engine):
    metadata = sa.MetaData()
    metadata.reflect(engine)
    assert list(metadata.tables) == ["beats"]
    beats = metadata.tables["beats"]
    assert [column.name for column in beats.c] == ["id", "series", "label"]
    with engine.begin() as connection:
        assert connection.execute(beats.insert().values(series=np.ones(3))).inserted_primary_key == (1,)
        assert connection.scalar(sa.select(beats.c.series)).tolist() == [1, 1, 1]
    metadata.drop_all(engine)
    assert sa.inspect(engine).get_table_names() == []


def test_errors_keep_their_kind(engine):
    with engine.connect() as connection:
        with pytest.raises(sa.exc.DataError, match="NaN") as caught:
            connection.execute(sa.insert(Beat).values(series=[1, np.nan]))
        assert isinstance(caught.value.orig, tsdb.DataError)
        with pytest.raises(sa.exc.IntegrityError):
            connection.execute(sa.insert(Beat), [{"id": 1, "series": [1]}] * 2)


def test_urls(engine, path):
    assert sa.create_engine("sqlite+tsdb://").connect().scalar(sa.func.ts_length([1, 2, 3]).select()) == 3
    readonly = sa.create_engine(f"sqlite+tsdb:///{path}?readonly=true")
    with readonly.connect() as connection, pytest.raises(sa.exc.OperationalError, match="readonly"):
        connection.execute(sa.delete(Beat))
    for url in "sqlite+tsdb://host/x.db", "sqlite+tsdb:///x.db?mode=ro":
        with pytest.raises(sa.exc.ArgumentError):
            sa.create_engine(url)


def test_dataframes_through_an_engine(engine):
    frame = pd.DataFrame({"series": [np.ones(2), np.zeros(3)], "label": ["a", "b"]})
    assert frame.to_sql("beats", engine, if_exists="append", index=False) == 2
    assert [s.tolist() for s in pd.read_sql_table("beats", engine)["series"]] == [[1, 1], [0, 0, 0]]
    read_back = pl.read_database("SELECT series FROM beats", engine)["series"]
    assert [list(series) for series in read_back] == [[1, 1], [0, 0, 0]]
    for read in pd.read_sql, pl.read_database:
        assert list(read("SELECT id, label FROM beats WHERE 0", engine).columns) == ["id", "label"]


def test_only_a_closed_connection_counts_as_lost(engine):
    with engine.connect() as connection:
        with pytest.raises(sa.exc.ProgrammingError) as misuse:
            connection.exec_driver_sql("SELECT * FROM dtw_knn('[1]', -1)")
        connection.connection.dbapi_connection.close()
        with pytest.raises(sa.exc.ProgrammingError) as loss:
            connection.exec_driver_sql("SELECT 1")
    assert (misuse.value.connection_invalidated, loss.value.connection_invalidated) == (False, True)
