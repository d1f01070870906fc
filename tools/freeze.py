"""Freeze docs/sketch.py with PyInstaller, and run it with an empty cache as each level of processor.

python -m tools.freeze FOLDER [PyInstaller's options]     # under xvfb-run, if there is no display

It fails if the application compiles anything, or is slow to give its first answer. A second run in the same
folder compiles only what has changed. With --run-only it does not freeze. With --hidden-import tsdb.files
it also loads a file.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tsdb.kernels.compiler.processors import runnable_levels, variables_for

TOOLS = Path(__file__).parent
SLOWEST_FIRST_START = 1.5  # Against a later one.


def freeze(folder: Path, options: list[str]) -> None:
    places = "--distpath", folder / "dist", "--workpath", folder / "build", "--specpath", folder
    user = "--runtime-hook", TOOLS / "freeze_user.py"
    sketch = TOOLS.parent / "docs" / "sketch.py"
    subprocess.run([sys.executable, "-m", "PyInstaller", "-y", *places, *user, *options, sketch], check=True)


def start(application: Path, cache: str, **variables: str) -> tuple[float, str]:
    """The seconds to its answer, and the answer."""
    began = time.perf_counter()
    answer = subprocess.check_output([application], env=os.environ | {"TSDB_CACHE_DIR": cache} | variables)
    seconds = time.perf_counter() - began
    if compiled := os.listdir(cache):
        sys.exit(f"it had to compile {compiled}")
    return seconds, answer.decode().strip()


def main(name: str, *options: str) -> None:
    folder = Path(name).absolute()
    if options != ("--run-only",):
        freeze(folder, list(options))
    bundle = folder / "dist" / "sketch"
    size = sum(path.lstat().st_size for path in bundle.rglob("*"))
    with tempfile.TemporaryDirectory() as cache:
        (first, answer), (later, _) = start(bundle / "sketch", cache), start(bundle / "sketch", cache)
        print(f"{size / 1e6:.0f} MB. First answer in {first:.2f} s, and in {later:.2f} s later: {answer}")
        answers = set()
        for level in runnable_levels():
            answers.add(start(bundle / "sketch", cache, EVERY_FEATURE="1", **variables_for(level))[1])
            print(f"As {level}, every kernel was there")
    if len(answers) > 1:
        sys.exit(f"the levels disagree: {answers}")
    if first > SLOWEST_FIRST_START * later:
        sys.exit("the first start was slow")


if __name__ == "__main__":
    main(*sys.argv[1:])
