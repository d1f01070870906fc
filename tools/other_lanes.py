"""Run a command with kernels of the lane width that this processor would not choose.

python -m tools.other_lanes pytest tests/search
"""

import os
import re
import subprocess
import sys

import llvmlite.binding

from tsdb.kernels.compiler.vectors import VECTOR_BYTES

_REPORT = "from tsdb.kernels.compiler.vectors import VECTOR_BYTES; print(VECTOR_BYTES)"


def other_features() -> str:
    features = os.environ.get("NUMBA_CPU_FEATURES") or llvmlite.binding.get_host_cpu_features().flatten()
    if VECTOR_BYTES == 64:
        return re.sub(r"\+(avx512|avx10|evex512)", r"-\1", features)
    # tsdb sees the first word and takes wide vectors. LLVM obeys the last, and splits them to fit.
    return f"+avx512bw,{features},-avx512f"


def main() -> None:
    environment = {**os.environ, "NUMBA_CPU_FEATURES": other_features()}
    width = int(subprocess.check_output([sys.executable, "-c", _REPORT], env=environment))
    if width == VECTOR_BYTES:
        sys.exit(f"vectors are still {width} bytes wide")
    print(f"Vectors of {width} bytes, where this processor takes {VECTOR_BYTES}", flush=True)
    sys.exit(subprocess.call(sys.argv[1:], env=environment))


if __name__ == "__main__":
    main()
