"""Has a frozen application carry every kernel, compiled for each level of processor."""

from pathlib import Path
from typing import Any

from PyInstaller.config import CONF

from tsdb.integrations.pyinstaller import carried

module_collection_mode = "pyz+py"  # Compiled kernels are known by a hash of their source.
hiddenimports = ["tsdb.files.keywords"]  # For `con.load` and `con.export`.
# tsdb only takes these libraries' objects, so an application that has any imports the library itself.
excludedimports = ["pandas", "polars", "pyarrow"]


def hook(api: Any) -> None:
    work = Path(CONF["workpath"], "tsdb")
    api.add_datas(carried.kernels(work))
    api.add_binaries(carried.stripped_llvm(work))
