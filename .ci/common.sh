# shellcheck shell=bash
# What the scripts in this folder share. Source it from the root of the checkout.

step() { echo "== $1 (at $SECONDS s)"; }

# apt_install COMMAND PACKAGE...: install Debian's packages, unless the command is there already.
apt_install() {
    command -v "$1" >/dev/null && return
    local as_root=(env DEBIAN_FRONTEND=noninteractive)
    ((EUID == 0)) || as_root=(sudo "${as_root[@]}")
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" apt-get install -qq --no-install-recommends "${@:2}" >/dev/null
}

# foreign_python FOLDER PLATFORM: another system's Python, where PLATFORM is conda-forge's name for it.
foreign_python() {
    micromamba create -qy -p "$1" --override-channels -c conda-forge --platform "$2" python=3.11 >/dev/null
}

# foreign_packages FOLDER PLATFORM REQUIREMENT...: that system's wheels, and this checkout in place.
# This takes uv, because pip would choose the dependencies of the system that it runs on.
foreign_packages() {
    local tools=$home/tools
    [[ -x $tools/bin/uv ]] || python3 -m pip install -q --root-user-action ignore --target "$tools" uv
    "$tools/bin/uv" pip install -q --python python3 --python-version 3.11 --target "$1" --python-platform "$2" "${@:3}"
}

# exchange: trade databases with this system, and with any other whose script has run before.
# The script that calls it defines `python`. HOST_PYTHON is one of this system's with tsdb's dependencies.
exchange() {
    local host=${HOST_PYTHON:-.venv/bin/python} folder
    folder=$(realpath -m --relative-to . "$home/databases")
    if ! command -v "$host" >/dev/null; then
        python3 -m venv .venv
        .venv/bin/pip install -q -e .
    fi
    "$host" -m tools.exchange write "$folder"
    python -m tools.exchange write "$folder"
    python -m tools.exchange check "$folder"
    "$host" -m tools.exchange check "$folder"
}

# Other systems' installations and their compiled kernels stay here between runs.
home=${TSDB_CI_HOME:-$PWD/build/systems}
