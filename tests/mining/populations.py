import numpy as np

from tsdb.kernels.shapes.correlation import units
from tsdb.mining.population import LocalPopulation
from tsdb.runner import Runner


def population(series, parts=None):
    """The series with their positions as ids, in the batches of positions that `parts` lists."""
    parts = [np.arange(len(series))] if parts is None else parts
    return LocalPopulation(
        lambda: [(p, series[p]) for p in parts], len(series), series.shape[1:], units, Runner(1)
    )


def quietly(*_):
    pass
