import numpy as np
import xxhash

from tsdb.kernels.compiler.jit import kernel
from tsdb.kernels.compiler.memory import address
from tsdb.kernels.pages.digest import digest


@kernel
def _digest(data):
    return digest(address(data), len(data))


def test_kernels_hash_as_the_xxhash_package_does(rng):
    data = rng.integers(0, 256, 70_000, np.uint8)
    for size in [*range(17, 2200), 6144, 65_537]:
        part = data[size % 7 :][:size]
        assert _digest(part) % 2**64 == xxhash.xxh3_64_intdigest(part), size
