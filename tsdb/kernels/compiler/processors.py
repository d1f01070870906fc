"""What this processor can run, and the levels of processor for which a frozen application is compiled."""

import platform
from collections.abc import Iterator

from numba import config
from numba.core.codegen import get_host_cpu_features

_V3 = "sse2 sse3 ssse3 sse4.1 sse4.2 cx16 sahf popcnt avx avx2 bmi bmi2 f16c fma lzcnt movbe xsave"
# By LLVM's names, best first. Those of x86 are the levels of its psABI, with every feature that they imply.
X86_LEVELS = {
    "x86-64-v4": f"{_V3} avx512f avx512bw avx512cd avx512dq avx512vl",
    "x86-64-v3": _V3,
    "x86-64": "sse2",
}
LEVELS = X86_LEVELS if platform.machine().lower() in ("x86_64", "amd64") else {"generic": ""}

FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
VECTOR_BYTES = 64 if "+avx512bw" in FEATURES else 32


def features_of(level: str) -> str:
    """As LLVM spells them. It is never empty, which Windows would take for an unset variable."""
    return ",".join(f"+{feature}" for feature in LEVELS[level].split()) or "+neon"


def runnable_levels(features: str = FEATURES) -> Iterator[str]:
    """Best first. LLVM reports only features that the operating system has turned on too."""
    signs = {feature[1:]: feature[:1] for feature in features.split(",")}
    for level, needed in LEVELS.items():
        if all(signs.get(feature) == "+" for feature in needed.split()):
            yield level


def variables_for(level: str) -> dict[str, str]:
    """The environment in which a process compiles for a level."""
    return {"NUMBA_CPU_NAME": level, "NUMBA_CPU_FEATURES": features_of(level)}
