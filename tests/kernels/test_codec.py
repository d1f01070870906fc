import numpy as np
import pytest

from tsdb.kernels.codec import Codec, codec_at, codec_of, decode_part, restore
from tsdb.kernels.compiler.jit import kernel
from tsdb.kernels.compiler.memory import address, address_of
from tsdb.kernels.narrow import narrowed, widened


@kernel
def _read(codec, source, first, part, whole, count):
    decode_part(codec_at(codec), source, first, len(part), address(part))
    restore(codec_at(codec), source, count, whole)


def read(codec, stored, first, like):
    """The values from `first` on as float64, and all as they were given. Neither may pass its end."""
    part, whole = np.full(like.size - first + 1, 7.0), np.full(like.size + 1, 7, like.dtype)
    _read(codec.address, address_of(stored), first, part[:-1], address_of(whole), like.size)
    assert part[-1] == whole[-1] == 7
    return part[:-1], whole[:-1]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_plain_values_keep_their_bits(rng, dtype):
    stored = np.array([-0.0, 1e-40, *rng.normal(size=37)], dtype)
    part, whole = read(codec_of(dtype), stored, 0, stored)
    assert (part.tobytes(), whole.tobytes()) == (stored.astype(np.float64).tobytes(), stored.tobytes())


@pytest.mark.parametrize("dtype", ["int16", "float16", "int32", "int64", ">f4"])
def test_no_type_is_taken_for_another_of_its_size(dtype):
    with pytest.raises(TypeError, match="no codec"):
        codec_of(dtype)
    stored = np.ones(4, dtype)
    assert np.isnan(read(Codec(size=stored.itemsize), stored, 0, stored)[0]).all()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("channels", [1, 2, 3, 7, 16, 17, 40])
def test_both_readers_give_narrow_values_their_bits(rng, dtype, channels):
    for length in 1, 5, 16, 33, 100:
        shape = 6, 1, channels
        counts = rng.integers(-30, 30, (6, length, channels)) + rng.choice([0, 0, 900, -70_000], shape)
        rows = (counts / rng.choice([1, 10, 1000, 2**15], shape)).astype(dtype)
        rows[0] = (2**24 + 2 * counts[0]).astype(dtype)  # Past where float32 can add any count.
        rows[(rows == 0) & (rng.random(rows.shape) < 0.5)] = -0.0
        packed, fits = narrowed(rows)
        assert fits.all()
        for row, stored in zip(rows, packed):
            first = int(rng.integers(length))
            part, whole = read(codec_of(dtype, channels), stored, first * channels, row)
            assert (part.tobytes(), whole.tobytes()) == (row[first:].astype(float).tobytes(), row.tobytes())
            assert widened(stored, channels, dtype, first, length).tobytes() == row[first:].tobytes()


@pytest.mark.parametrize(
    ("values", "fit"),
    [
        ([-32768, 32767], True), ([-32768, 32768], False), ([-32768, -0.0, 32766], True),
        ([-32768, -0.0, 32767], False), ([-0.0, 0.0], True), ([0.1, 0.2, 0.1 + 0.2], False),
        ([2.0**53, 2.0**53 + 2], True), ([1e150, 1e150], True), ([1e150, -1e150], False),
        ([0, 5e-324], False), ([1e-9, 2e-9], True), ([0, -1e-30], False),
    ],
)  # fmt: skip
def test_only_what_comes_back_exactly_is_narrowed(values, fit):
    row = np.full((1, 100, 1), values[0], np.float64)
    row[0, 1 : len(values), 0] = values[1:]  # Where no sample looks.
    packed, fits = narrowed(row)
    assert fits.tolist() == [fit]
    assert not fit or widened(packed[0], 1, "float64", 0, 100).tobytes() == row.tobytes()
