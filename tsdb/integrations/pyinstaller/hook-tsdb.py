"""Has a frozen application carry every kernel, compiled for each level of processor."""

from pathlib import Path
from typing import Any

from PyInstaller.config import CONF
from PyInstaller.utils.hooks import collect_submodules

from tsdb.integrations.pyinstaller import carried

module_collection_mode = "pyz+py"  # Compiled kernels are known by a hash of their source.
hiddenimports = collect_submodules("tsdb.files")  # `con.load` imports them by name.


def hook(api: Any) -> None:
    work = Path(CONF["workpath"], "tsdb")
    api.add_datas(carried.kernels(work))
    api.add_binaries(carried.stripped_llvm(work))
