"""The list of kernels, the upkeep of their cache, and what happens while one is compiled."""

import ast
import logging
import os
import sys
import threading
import time
from pathlib import Path

import pytest

import tsdb
from tsdb.cli.progress import explained_waits
from tsdb.kernels import precompile
from tsdb.kernels.compiler import ahead, cache, jit, processors
from tsdb.kernels.signatures import SIGNATURES
from tsdb.runner import as_task

PACKAGE = Path(tsdb.__file__).parent


def test_every_kernel_is_listed_with_its_number_of_arguments():
    found = {}
    for path in PACKAGE.rglob("*.py"):
        module = ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removeprefix("kernels.")
        for node in ast.parse(path.read_bytes()).body:
            if any(ast.unparse(mark).startswith("kernel") for mark in getattr(node, "decorator_list", ())):
                found[f"{module}.{node.name}"] = {len(node.args.args)}
    assert found == {name: set(map(len, calls)) for name, calls in SIGNATURES.items()}


def test_another_signature_is_not_taken_for_a_listed_one():
    kernel, (kinds,) = precompile.find("dtw.collector.offer_row")
    assert precompile.is_listed(kernel.name, kinds)
    assert not precompile.is_listed(kernel.name, kernel.types_of((0, 0, 0, 0)))


def test_helpers_compile_a_search_and_all_that_it_links_to():
    names = {precompile.find(name)[0].name for name in (*ahead.FIRST_SEARCH, *ahead.FIRST_LOAD)}
    assert names >= {name for name in jit.LINKED if name.startswith("dtw.refine")}


@pytest.mark.parametrize(
    ("change", "best"),
    [("", "x86-64-v4"), ("-avx512vl", "x86-64-v3"), ("-fma", "x86-64"), ("-avx", "x86-64")],
)
def test_a_level_needs_every_one_of_its_features(monkeypatch, change, best):
    monkeypatch.setattr(processors, "LEVELS", processors.X86_LEVELS)
    assert next(processors.runnable_levels(f"{processors.features_of('x86-64-v4')},{change}")) == best


def test_pruning_takes_the_unused_and_the_excess_and_nobody_elses_files(tmp_path, monkeypatch):
    def kept(**days):
        for name, age in days.items():
            path = tmp_path / (name if name == "notes" else f"{name}-{'a' * 32}")
            path.write_bytes(bytes(100))
            os.utime(path, (time.time() - age * 86400,) * 2)
        cache.prune(tmp_path)
        return {path.name.partition("-")[0] for path in tmp_path.iterdir()}

    assert kept(new=0, recent=29, old=31, notes=400) == {"new", "recent", "notes"}
    monkeypatch.setattr(cache, "_KEPT_BYTES", 250)
    assert kept(newer=1) == {"new", "newer", "notes"}


def test_a_claim_is_waited_for_until_its_holder_has_died(tmp_path):
    def give_up():
        raise TimeoutError

    claim = tmp_path / "entry.claim"
    assert as_task(give_up, cache._take, claim)
    with pytest.raises(TimeoutError):
        as_task(give_up, cache._take, claim)
    os.utime(claim, (time.time() - 10,) * 2)
    assert as_task(give_up, cache._take, claim)


def test_an_interrupt_does_not_wait_for_the_compiler(con, monkeypatch):
    increment, may_compile = jit.kernel(lambda x: x + 1), threading.Event()
    obtain = increment.obtain

    def held_up(kinds):
        con.interrupt()
        assert may_compile.wait(60)
        return obtain(kinds)

    monkeypatch.setattr(increment, "obtain", held_up)
    con._guard.db.create_scalar_function("increment", increment)
    with pytest.raises(tsdb.OperationalError, match="interrupted"):
        con.execute("SELECT increment(1)")
    assert not increment.overloads
    may_compile.set()
    assert con.execute("SELECT increment(1)").fetchone() == (2,)


def test_a_compilation_that_was_given_up_stops_and_can_be_begun_again():
    def give_up():
        raise KeyboardInterrupt

    double, may_compile = jit.routine(lambda x: 2 * x), threading.Event()
    kernel = jit.kernel(lambda x: double(x))
    kernel.obtain = lambda kinds: may_compile.wait(60) and jit.Compiled.obtain(kernel, kinds)
    with pytest.raises(KeyboardInterrupt):
        as_task(give_up, kernel, 1)
    may_compile.set()
    for thread in threading.enumerate():
        if thread.name == "tsdb-compiler":
            thread.join()
    assert not double.overloads
    assert kernel(4) == 8


@pytest.mark.parametrize("is_terminal", [True, False])
def test_the_command_tells_a_terminal_once_that_it_is_compiling(capsys, monkeypatch, is_terminal):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    with explained_waits():
        assert jit.kernel(lambda: 1)() + jit.kernel(lambda: 2)() == 3
    assert capsys.readouterr().err.count("compiling") == is_terminal
    assert not logging.getLogger("tsdb.compiler").handlers
