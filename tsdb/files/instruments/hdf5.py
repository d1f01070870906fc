"""HDF5, by `h5py`. MATLAB's files are of this kind from version 7.3."""

from typing import Any

import h5py
import numpy as np

from tsdb.files.instruments.arrays import Array, Arrays
from tsdb.files.source import Source

_MATLAB_NUMBERS = (b"double", b"single", b"logical", b"int", b"uint")
# A data set that was never written takes no room, and reads as any number of zeros.
_FREE_BYTES, _MOST_PACKED = 10**8, 10_000
_PACKING = "scale_factor", "add_offset", "_FillValue"


def opened(source: Source) -> Arrays:
    file = source.cleanup.enter_context(h5py.File(source.path, "r"))
    arrays: list[Array] = []
    scalars = _attributes("", file)

    def visit(name: str, item: Any) -> None:
        if name.startswith("#"):  # MATLAB's own.
            return
        scalars.update(_attributes(f"{name}/", item))
        if not isinstance(item, h5py.Dataset) or not item.size or "MATLAB_empty" in item.attrs:
            return
        if item.external or item.is_virtual:
            source.notes.append(f"left out {name}, whose values are in other files")
        elif item.nbytes > _FREE_BYTES + _MOST_PACKED * item.id.get_storage_size():
            source.notes.append(f"left out {name}, as hardly any of it was ever written")
        elif item.dtype.names:
            kinds = {field: item.dtype[field].kind for field in item.dtype.names}
            fields = [field for field, kind in kinds.items() if kind in "fiub" and item.size > 1]
            arrays.extend(Array(f"{name}/{field}", _Field(item, field)) for field in fields)
        elif item.dtype.kind == "O" and _matlab_class(item) == b"cell":
            for at, cell in enumerate((file[reference] for reference in item[()].ravel()), 1):
                if _matlab_class(cell) != b"cell":
                    visit(f"{name}/{at}", cell)
        elif item.dtype.kind in "fiub" and _matlab_class(item).startswith(_MATLAB_NUMBERS):
            if item.size == 1:
                scalars[name] = np.asarray(item).item()
            else:
                unit = scalars.get(f"{name}/units", scalars.get(f"{name}/unit", ""))
                unit = unit.decode() if isinstance(unit, bytes) else str(unit)
                arrays.append(Array(name, _physical(source, item), unit))

    file.visititems(visit)  # It follows no link to another file.
    return Arrays(arrays, scalars)


def _physical(source: Source, item: Any) -> Any:
    """The data set, unpacked if it has the attributes of netCDF's conventions."""
    own = _attributes("", item)
    packing = {key: own[key] for key in _PACKING if isinstance(own.get(key), int | float)}
    return _Unpacked(source, item, packing) if packing else item


def _attributes(prefix: str, item: Any) -> dict[str, Any]:
    single = (name for name in item.attrs if item.attrs.get_id(name).shape in ((), (1,), (1, 1)))
    return {prefix + name: np.asarray(item.attrs[name]).item() for name in single}


def _matlab_class(item: Any) -> bytes:
    """Its text and its objects are stored as integers too."""
    kind = item.attrs.get("MATLAB_class", b"double")
    return kind.encode() if isinstance(kind, str) else bytes(kind)


class _Unpacked:
    def __init__(self, source: Source, item: Any, packing: dict[str, float]) -> None:
        self.shape, self.size = item.shape, item.size
        self._source, self._item, self._packing = source, item, packing

    def __getitem__(self, part: Any) -> Any:
        stored, packing = self._item[part], self._packing
        self._source.note(f"applied the attributes {', '.join(packing)}")
        values = stored.astype(np.float64) * packing.get("scale_factor", 1) + packing.get("add_offset", 0)
        return np.where(stored == packing.get("_FillValue", np.nan), np.nan, values)


class _Field:
    """A column of a table of records."""

    def __init__(self, table: Any, name: str) -> None:
        self.shape, self.size, self._column = table.shape, table.size, table.fields(name)

    def __getitem__(self, part: Any) -> Any:
        return self._column[part]
