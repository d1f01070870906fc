"""`tsdb info`, `check`, `optimize` and `backup`."""

import sys
from argparse import Namespace
from pathlib import Path

from tsdb.cli.database import opened
from tsdb.cli.output import write_table
from tsdb.dbapi.display import shown
from tsdb.errors import DatabaseError
from tsdb.sqltext import BUILT_IN


def info(arguments: Namespace) -> None:
    with opened(arguments.database, readonly=True) as con:
        print(f"{arguments.database}: {_size(arguments.database)}")
        for kind in "collection", "model":
            cursor = con.execute(f"SELECT * FROM tsdb_{kind}s")
            names = [column[0] for column in cursor.description or ()]
            for name, *values in cursor.fetchall():
                columns = con.execute(
                    f"SELECT trim(name || ' ' || type) FROM {BUILT_IN}.pragma_table_info(?)", [name]
                )
                facts = dict(zip(names[1:], values)) | {"columns": ", ".join(text for (text,) in columns)}
                print(f"\n{kind} {shown(name)}")
                for fact, value in facts.items():
                    if value is not None:
                        print(f"  {fact:{max(map(len, facts))}}  {shown(value)}")


def check(arguments: Namespace) -> None:
    with opened(arguments.database, readonly=True) as con:
        cursor = con.execute("SELECT * FROM tsdb_check")
        names, problems = [column[0] for column in cursor.description or ()], cursor.fetchall()
    if problems:
        write_table(names, problems, sys.stdout)
        raise DatabaseError(f"{arguments.database} has {len(problems)} problem{'s' * (len(problems) > 1)}")
    print(f"{arguments.database}: ok")


def optimize(arguments: Namespace) -> None:
    before = _size(arguments.database)
    with opened(arguments.database) as con:
        con.optimize()
    print(f"{arguments.database}: {before} before, {_size(arguments.database)} now")


def backup(arguments: Namespace) -> None:
    with opened(arguments.database, readonly=True) as con:
        con.backup(arguments.to, arguments.single_file)
    print(f"{arguments.to}: {_size(arguments.to)} copied")


def _size(database: str) -> str:
    files = (Path(f"{Path(database).resolve()}{ending}") for ending in ("", "-wal", "-lmdb"))
    return f"{sum(file.stat().st_size for file in files if file.exists()) / 1e6:,.2f} MB"
