"""The files that the hook makes for a frozen application, each with its folder there."""

import logging
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

from tsdb.kernels.compiler.ahead import compile_elsewhere
from tsdb.kernels.compiler.cache import CARRIED
from tsdb.kernels.compiler.processors import LEVELS, variables_for

_log = logging.getLogger("PyInstaller.tsdb")


def kernels(work: Path) -> list[tuple[str, str]]:
    """Compile them in `work`, where a later build finds them. None is run, so any processor will do."""

    def compile_for(level: str) -> list[str]:
        process = compile_elsewhere((), work, variables_for(level), subprocess.PIPE)
        names, errors = process.communicate()
        if process.returncode:
            raise RuntimeError(
                f"tsdb's kernels did not compile for {level}:\n{errors.decode(errors='replace')}"
            )
        return names.decode().split()

    _log.info("Compiling tsdb's kernels for %s. The first build takes minutes.", ", ".join(LEVELS))
    with ThreadPoolExecutor(len(LEVELS)) as pool:
        return [(str(work / name), CARRIED) for names in pool.map(compile_for, LEVELS) for name in names]


def stripped_llvm(work: Path) -> list[tuple[str, str]]:
    """On Linux a tenth of the largest file is names for a debugger. Stripping numpy's too can break them."""
    package, strip = find_spec("llvmlite"), shutil.which("strip")
    if sys.platform != "linux" or not (strip and package and package.origin):
        return []
    library = Path(package.origin).parent / "binding" / "libllvmlite.so"
    if subprocess.call([strip, "-o", work / library.name, library]):
        return []
    return [(str(work / library.name), "llvmlite/binding")]
