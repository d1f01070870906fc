"""Discords when no length is given."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsdb.search.profile.discords import discords
from tsdb.search.profile.windows import Question, Report
from tsdb.store.collection import Ids

SHORTEST, _LONGEST = 8, 512


def sizes(edges: Ids) -> list[int]:
    most = min(_LONGEST, max(min(int(np.diff(edges).max()), int(edges[-1]) // 8), SHORTEST))
    return [SHORTEST << rung for rung in range((most // SHORTEST).bit_length())]


def discords_of_any_size(question: Question, k: int, report: Report) -> NDArray[Any]:
    ladder, found, scores = sizes(question.edges), [], []
    for rung, size in enumerate(ladder):
        pairs = discords(question, size, k + 1, lambda share: report((rung + share) / len(ladder)))  # noqa: B023
        found.append(pairs)
        scores.append(pairs["distance"] / max(pairs["distance"].min(initial=np.inf), 1e-300))
    pairs = np.concatenate(found)[np.argsort(-np.concatenate(scores), kind="stable")]
    starts, stops, taken = pairs["position"], pairs["position"] + pairs["size"], np.zeros(len(pairs), bool)
    for at in range(len(pairs)):
        taken[at] = not (taken & (starts < stops[at]) & (starts[at] < stops)).any()
    return pairs[taken][:k]
