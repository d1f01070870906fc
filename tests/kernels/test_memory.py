"""Structs refuse in Python what a kernel would follow blindly."""

import weakref

import numpy as np
import pytest

from tsdb.kernels.compiler.jit import kernel
from tsdb.kernels.compiler.memory import Callback, Doubles, Struct, call_python, struct, struct_at


@struct
class Pair(Struct):
    left: int
    right: int


@struct
class Holder(Struct):
    count: int
    values: Doubles
    pair: Pair
    ask: Callback


holder_at = struct_at(Holder)


@kernel
def add_up(address):
    holder = holder_at(address)
    return holder.values[holder.count] + holder.pair[1].right + call_python(holder.ask, 3)


def test_a_kernel_sees_what_python_wired():
    holder = Holder(count=2, values=np.arange(3) / 4, pair=np.array([[1, 2], [3, 40]]), ask=lambda x: 100 * x)
    assert add_up(holder.address) == 340.5


def test_a_target_lives_until_it_is_let_go():
    holder = Holder(values=np.zeros(3), ask=lambda _: None)
    values, ask = weakref.ref(holder.values), weakref.ref(holder.ask)
    assert values() is holder.values is not None and ask() is holder.ask is not None
    holder.values = holder.ask = None
    assert values() is ask() is None


def test_a_misspelt_field_is_refused():
    for wire in (
        lambda: Holder(cuont=1),
        lambda: setattr(Holder(), "cuont", 1),
        lambda: Holder().allocate(x=1),
    ):
        with pytest.raises(AttributeError):
            wire()


@pytest.mark.parametrize(
    ("field", "wrong"),
    [
        ("values", np.zeros(4, np.float32)),
        ("values", np.zeros(4, np.int64)),
        ("values", np.zeros(4, ">f8")),
        ("values", np.zeros(4)[::2]),
        ("values", [0.0]),
        ("values", Pair()),
        ("pair", Holder()),
        ("pair", Pair().address),
        ("pair", np.zeros((2, 3), np.int64)),
        ("pair", np.zeros((2, 2))),
        ("ask", id(print)),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_a_target_of_the_wrong_type_is_refused(field, wrong):
    with pytest.raises(TypeError, match=f"Holder.{field} takes"):
        Holder(**{field: wrong})
