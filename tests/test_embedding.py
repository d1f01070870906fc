"""What a host application may count on, seen from new processes."""

import os
import subprocess
import sys

import numpy as np
import pytest

import tsdb


def run(script, *arguments):
    done = subprocess.run(
        [sys.executable, "-c", script, *map(str, arguments)], capture_output=True, text=True
    )
    assert done.returncode == 0 and not done.stderr, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    tsdb.warm_up()
    path, rng = tmp_path_factory.mktemp("embedding") / "test.db", np.random.default_rng(0)
    con = tsdb.connect(path, autocommit=True)
    con.execute("CREATE VIRTUAL TABLE c USING tsdb(normalize='zscore', band='10%')")
    con.insert("c", rng.normal(size=(20_000, 32)))
    con.close()
    return path


SEARCH = """
def search(con):
    return con.execute("SELECT id FROM dtw_knn((SELECT series FROM c WHERE id = 7), 500)").fetchone()[0]
"""


def test_connecting_loads_only_the_libraries_that_storage_needs(path):
    script = """
import sys
before = set(sys.modules)
import tsdb
tsdb.connect(sys.argv[1]).execute("SELECT ts(?)", [[1]])
print(*(name for name, module in sys.modules.items() if name not in before and hasattr(module, "__file__")))
"""
    loaded = set(run(script, path).split())
    libraries = {name.partition(".")[0] for name in loaded} - sys.stdlib_module_names
    assert {"apsw", "numpy", "tsdb"} <= libraries <= {"apsw", "llvmlite", "lmdb", "numpy", "tsdb", "xxhash"}
    assert not loaded & {"argparse", "tsdb.cli", "tsdb.files"}


def test_threads_may_be_the_first_to_need_numba_at_once():
    script = """
import importlib, pkgutil, sys, threading
from tsdb.kernels import compiler

sys.setswitchinterval(1e-4)
for number, module in enumerate(pkgutil.iter_modules(compiler.__path__, f"{compiler.__name__}.")):
    threading.Timer(number / 200, importlib.import_module, [module.name]).start()
"""
    assert run(script) == ""


def test_a_search_is_silent_compiles_nothing_after_warm_up_and_leaves_no_trace(stored):
    script = """
import logging, os, signal, sys, threading, warnings
import apsw, numba, numpy

def settings():
    config = {name: repr(value) for name, value in vars(numba.config).items() if name.isupper()}
    logs = logging.root.level, logging.root.handlers[:], logging.getLogger("numba").level
    hooks = apsw.connection_hooks[:], signal.getsignal(signal.SIGINT), sys.excepthook, sys.getswitchinterval()
    threads = threading.active_count()
    return config, logs, hooks, dict(os.environ), warnings.filters[:], numpy.geterr(), threads

before = settings()
import tsdb
con = tsdb.connect(sys.argv[1], threads=2)
log = logging.getLogger("tsdb.compiler")
log.setLevel(logging.INFO)
log.addHandler(logging.StreamHandler())  # So that compiling is not silent.
assert search(con) == 7
con.close()
assert settings() == before
"""
    assert run(SEARCH + script, stored) == ""


def test_a_connection_works_until_the_very_end_and_is_closed_quietly(stored):
    script = """
import atexit, os, sys, threading, tsdb
os.outlives_the_modules = con = tsdb.connect(sys.argv[1], threads=2)
con.execute("DELETE FROM c WHERE id = 1")

def after_the_main_thread():
    threading.main_thread().join()
    print(search(con))

threading.Thread(target=after_the_main_thread).start()
atexit.register(lambda: print(search(con)))
"""
    assert run(SEARCH + script, stored) == "7\n7\n"
    assert not os.path.exists(f"{stored}-wal")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_searches_and_so_does_its_parent(stored):
    script = """
import multiprocessing, sys, tsdb, warnings
warnings.simplefilter("ignore", DeprecationWarning)  # Python's own, at any fork with threads.

def in_child(_):
    return search(tsdb.connect(sys.argv[1], threads=2))

con = tsdb.connect(sys.argv[1], threads=2)
search(con)
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(*pool.map_async(in_child, [0]).get(600), search(con))
"""
    assert run(SEARCH + script, stored) == "7 7\n"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_during_a_background_warm_up(stored):
    script = """
import multiprocessing, sys, threading, time, tsdb, warnings
warnings.simplefilter("ignore", DeprecationWarning)

def in_child(_):
    return search(tsdb.connect(sys.argv[1]))

threading.Thread(target=tsdb.warm_up).start()
while "numba" not in sys.modules:  # It is there from the moment its import begins.
    time.sleep(0.001)
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(*pool.map_async(in_child, [0]).get(600))
"""
    assert run(SEARCH + script, stored) == "7\n"


@pytest.mark.skipif(not hasattr(os, "setresuid"), reason="needs POSIX permissions")
def test_a_database_in_a_read_only_folder(stored):
    script = """
import os, shutil, sys, tempfile, tsdb, urllib.parse
with tempfile.TemporaryDirectory() as folder:
    copy = os.path.join(folder, "a?b#c %41 é.db")
    con = tsdb.connect(sys.argv[1])
    search(con)  # Loads the code while it is readable.
    con.close()
    for suffix in "", "-lmdb":
        shutil.copy(sys.argv[1] + suffix, copy + suffix)
    files = sorted(os.listdir(folder))
    for name in files:
        os.chmod(os.path.join(folder, name), 0o444)
    os.chmod(folder, 0o555)
    user = os.getuid()
    os.setresuid(user or 65534, user or 65534, user)  # Permissions do not bind root.
    for readonly in True, False:
        con = tsdb.connect(copy, readonly=readonly)
        try:
            con.execute("DELETE FROM c")
        except tsdb.OperationalError as error:
            print(search(con), error.sqlite_errorname)
        con.close()
    os.setresuid(user, user, user)
    assert sorted(os.listdir(folder)) == files
"""
    assert run(SEARCH + script, stored) == "7 SQLITE_READONLY\n" * 2
