"""A connection's models by name, and tsdb_models."""

import json
from typing import Any

from tsdb.errors import OperationalError, ProgrammingError
from tsdb.extension.models.fitted import Fitted
from tsdb.extension.models.fitting import checked_parts, load
from tsdb.extension.models.vectors import FittedGrail
from tsdb.extension.session import Session
from tsdb.extension.table_function import SqlRow
from tsdb.mining.kinds import KINDS, ModelKind
from tsdb.store import models

_FACTS = "rows, length, channels, k, inertia, iterations, landmarks, dims, gamma, energy, variance, seed"
LISTING_COLUMNS = f"name, kind, collection, bytes, {_FACTS}, settings"

_MOST_OPEN = 4


class OpenModels:
    def __init__(self, session: Session) -> None:
        self.session = session
        self._open: dict[tuple[int, int], Fitted[Any]] = {}  # By key and token, least recently used first.

    def get(self, name: Any, kind: ModelKind) -> Fitted[Any]:
        entry = find_model(self.session, name)
        if entry.kind != kind.name:
            raise ProgrammingError(
                f"{entry.name!r} is a {entry.kind} model, and this needs a {kind.name} model"
            )
        if not (fitted := self._open.pop(version := (entry.key, entry.token), None)):
            opener: type[Fitted[Any]] = FittedGrail if kind.stores_vectors else Fitted
            fitted = opener(self.session, entry, load(self.session.db, entry))
        fitted.entry, self._open[version] = entry, fitted
        if len(self._open) > _MOST_OPEN:
            del self._open[next(iter(self._open))]
        return fitted

    def with_vectors(self, name: Any, kind: ModelKind) -> FittedGrail:
        fitted = self.get(name, kind)
        assert isinstance(fitted, FittedGrail)
        return fitted

    def listing(self) -> list[SqlRow]:
        db = self.session.db
        rows: list[SqlRow] = []
        for entry in models.entries(db):
            settings = {}
            if entry.kind in KINDS:  # A later version may have stored another.
                facts, sizes, _ = checked_parts(db, entry)
                settings = facts.pop("options") | facts | sizes
                settings.pop("source", None)
            collection = self.session.catalog.collection_by_key(entry.collection).name
            head = entry.name, entry.kind, collection, models.stored_bytes(db, entry.key)
            rows.append((*head, *map(settings.get, _FACTS.split(", ")), json.dumps(settings)))
        return rows


def find_model(session: Session, name: Any) -> models.StoredModel:
    if not isinstance(name, str):
        raise ProgrammingError(f"a model is named by text, not {name!r:.40}")
    if entry := models.find(session.db, name):
        return entry
    names = ", ".join(repr(entry.name) for entry in models.entries(session.db))
    raise OperationalError(
        f"no such model: {name!r}; " + (f"there are {names}" if names else "there are none")
    )
