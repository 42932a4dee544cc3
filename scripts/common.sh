# Shared by the scripts in this folder. Sourcing it moves to the root of the repository.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

cache="${XDG_CACHE_HOME:-$HOME/.cache}/transom"
venv="$cache/venv"
processors="$(getconf _NPROCESSORS_ONLN)"

# Relative paths let one compiler cache serve every checkout.
export CCACHE_BASEDIR="$PWD" CCACHE_NOHASHDIR=1
# Packages are installed uncompiled. What is imported is compiled once, also outside the checkout.
export PYTHONPYCACHEPREFIX="$cache/bytecode"
unset PYTHONDONTWRITEBYTECODE

as_root=()
((EUID == 0)) || as_root=(sudo)

# Scripts may run side by side, and apt-get fails when it finds another at work.
apt_in_turn() {
  mkdir -p "$cache"
  flock "$cache/apt.lock" "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq "$@"
}

# Installs those of the Debian packages that are missing.
install_packages() {
  if ! command -v apt-get >/dev/null; then
    echo "No apt-get here, so assuming that these or their equivalents are installed: $*" >&2
    return
  fi
  local missing=() package
  for package in "$@"; do
    [[ "$(dpkg-query -W -f='${Status}' "$package" 2>/dev/null)" == *" installed" ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  apt_in_turn update
  apt_in_turn install -y --no-install-recommends "${missing[@]}"
}

install_build_packages() {
  install_packages ca-certificates g++ cmake ninja-build ccache zlib1g-dev libfmt-dev libsimdjson-dev \
    libcli11-dev libprotozero-dev libhwy-dev libstb-dev libmimalloc-dev
}

# The newest on offer: from 22 on, clang-tidy does not walk through system headers.
newest_clang() {
  apt_in_turn update >&2
  apt-cache pkgnames clang-tidy- | grep -oE '[0-9]+$' | sort -n | tail -1
}

# Installs Clang with its sanitizers and libFuzzer, and has CMake choose it.
use_clang() {
  local version
  version="$(newest_clang)"
  install_packages "clang-$version" "libclang-rt-$version-dev" "llvm-$version"
  export CC="clang-$version" CXX="clang++-$version"
}

# Makes the Python environment for the tests, outside the checkout, unless it is up to date.
prepare_venv() {
  install_packages python3-venv python3-dev
  cmp -s tests/requirements.txt "$venv/requirements.txt" && return
  python3 -m venv --clear "$venv"
  "$venv/bin/pip" install --quiet --no-compile -r tests/requirements.txt
  cp tests/requirements.txt "$venv/requirements.txt"
}

# One build gives the installed package, the command and the C++ tests.
build_and_install() {
  install_build_packages
  install_packages libgtest-dev
  prepare_venv
  "$venv/bin/python" -m pip install --quiet --no-build-isolation --no-deps --force-reinstall . \
    --config-settings=build-dir=build/test \
    --config-settings=cmake.define.TRANSOM_BUILD_TESTS=ON \
    --config-settings=cmake.define.TRANSOM_WARNINGS_AS_ERRORS="${CI:-OFF}" \
    --config-settings=cmake.define.CMAKE_EXPORT_COMPILE_COMMANDS=ON
}
