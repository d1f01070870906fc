import numpy as np
import pytest

from tsdb.bands import parse_band
from tsdb.kernels.codec import Codec, codec_of, decode
from tsdb.kernels.compiler.jit import kernel
from tsdb.kernels.compiler.memory import address_of, offset, struct_at
from tsdb.kernels.dtw import batch
from tsdb.kernels.normalize import NONE, ZSCORE

_codec_at = struct_at(Codec)


@kernel
def _decode(codec, source, target):
    decode(_codec_at(codec), source, len(target), offset(target, 0))


def decoded(codec, stored):
    _decode(codec.address, address_of(stored), target := np.empty(len(stored)))
    return target


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_plain_values_keep_their_bits_and_others_are_scaled(rng, dtype):
    stored = np.array([-0.0, 1e-40, *rng.normal(size=37)], dtype)
    doubles = stored.astype(np.float64)
    assert decoded(codec_of(dtype), stored).tobytes() == doubles.tobytes()
    assert decoded(codec_of(dtype, 0.1, -3.0), stored).tolist() == (doubles * 0.1 - 3.0).tolist()


@pytest.mark.parametrize("dtype", ["int16", "float16", "int32", "int64", ">f4"])
def test_no_type_is_taken_for_another_of_its_size(dtype):
    with pytest.raises(TypeError, match="no codec"):
        codec_of(dtype)
    assert np.isnan(decoded(Codec(size=np.dtype(dtype).itemsize, scale=1.0), np.ones(4, dtype))).all()


@pytest.mark.parametrize("mode", [NONE, ZSCORE])
def test_the_refiner_compares_decoded_values(rng, monkeypatch, mode):
    stored = rng.normal(size=(300, 40, 1)).cumsum(axis=1).astype(np.float32)
    values = stored.astype(np.float64) * -0.1 + 7
    refiner = batch.BatchRefiner(40, 40, 1, parse_band(4), mode, lambda _: None)
    expected = refiner.nearest(values[0] + 0.01, values, 5)
    monkeypatch.setattr(batch, "codec_of", lambda dtype: codec_of(dtype, -0.1, 7.0))
    np.testing.assert_array_equal(refiner.nearest(values[0] + 0.01, stored, 5), expected)
