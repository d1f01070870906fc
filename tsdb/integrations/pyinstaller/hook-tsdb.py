"""Has a frozen application carry every kernel, compiled for each level of processor."""

from pathlib import Path
from typing import Any

from PyInstaller.config import CONF
from PyInstaller.utils.hooks import collect_submodules

from tsdb.integrations.pyinstaller import carried
from tsdb.integrations.pyinstaller.usage import may_use_files

module_collection_mode = "pyz+py"  # Compiled kernels are known by a hash of their source.
hiddenimports = collect_submodules("tsdb.kernels")


def hook(api: Any) -> None:
    if may_use_files(api.module_graph):
        api.add_imports(*collect_submodules("tsdb.files"))  # They are imported by name.
        # It has no hook, though it reads its version from a source file and imports from compiled modules.
        api.add_imports(*collect_submodules("nanoarrow"))
        api.set_module_collection_mode("nanoarrow", "pyz+py")
    work = Path(CONF["workpath"], "tsdb")
    api.add_datas(carried.kernels(work))
    api.add_binaries(carried.stripped_llvm(work))
