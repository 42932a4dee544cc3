# Shared by the scripts in this folder. Sourcing it moves to the root of the repository.
# They keep to what the Bash 3.2 of macOS has.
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

has() { command -v "$1" >/dev/null; }

# Scripts may run side by side, and apt-get fails when it finds another at work.
apt_in_turn() {
  local command=(env DEBIAN_FRONTEND=noninteractive apt-get -qq "$@")
  ((EUID == 0)) || command=(sudo "${command[@]}")
  mkdir -p "$cache"
  flock "$cache/apt.lock" "${command[@]}"
}

# Installs those of the packages that are missing. Each is DEBIAN_NAME, or DEBIAN_NAME:HOMEBREW_NAME if a Mac needs it.
install_packages() {
  local missing="" package
  if has apt-get; then
    for package in "${@%:*}"; do
      [[ "$(dpkg-query -W -f='${Status}' "$package" 2>/dev/null)" == *" installed" ]] || missing+=" $package"
    done
    [[ -n $missing ]] || return 0
    apt_in_turn update
    # shellcheck disable=SC2086
    apt_in_turn install -y --no-install-recommends $missing
  elif has brew; then
    for package in "$@"; do
      [[ $package != *:* ]] || brew list --versions "${package#*:}" >/dev/null || missing+=" ${package#*:}"
    done
    # shellcheck disable=SC2086
    [[ -z $missing ]] || brew install $missing
    CMAKE_PREFIX_PATH="$(brew --prefix)"
    export CMAKE_PREFIX_PATH
  else
    echo "Neither apt-get nor Homebrew is here, so assuming that these are installed: ${*%:*}" >&2
  fi
}

install_build_packages() {
  install_packages ca-certificates g++ cmake:cmake ninja-build:ninja ccache:ccache zlib1g-dev libfmt-dev:fmt \
    libsimdjson-dev:simdjson libcli11-dev:cli11 libprotozero-dev:protozero libhwy-dev:highway libspng-dev:libspng \
    libjpeg-dev:jpeg-turbo libexif-dev:libexif libdeflate-dev:libdeflate nlohmann-json3-dev:nlohmann-json \
    libutfcpp-dev:utf8cpp libssl-dev:openssl@3 libmimalloc-dev
}

# From 22 on, clang-tidy does not walk through system headers. Another version would bring other checks.
clang_version=22

# Installs Clang with its sanitizers and libFuzzer, and has CMake choose it.
use_clang() {
  install_packages "clang-$clang_version" "libclang-rt-$clang_version-dev" "llvm-$clang_version"
  export CC="clang-$clang_version" CXX="clang++-$clang_version"
}

# Makes an empty Python environment. The Python of macOS is too old, and Homebrew's newest is often ahead of PyTorch.
make_venv() {
  install_packages python3-venv:python@3.12 python3-dev
  if ! has apt-get && has python3.12; then python3.12 -m venv --clear "$1"; else python3 -m venv --clear "$1"; fi
}

# Makes the Python environment for the tests, outside the checkout, unless it is up to date.
prepare_venv() {
  cmp -s tests/requirements.txt "$venv/requirements.txt" && return
  make_venv "$venv"
  "$venv/bin/pip" install --quiet --no-compile -r tests/requirements.txt
  cp tests/requirements.txt "$venv/requirements.txt"
}

# Gives the installed package, the command and the C++ tests. It adds to the build of scripts/demo, in build/release.
build_and_install() {
  install_build_packages
  install_packages libgtest-dev:googletest
  prepare_venv
  "$venv/bin/python" -m pip install --quiet --no-build-isolation --no-deps --force-reinstall . \
    --config-settings=cmake.define.TRANSOM_BUILD_TESTS=ON \
    --config-settings=cmake.define.TRANSOM_WARNINGS_AS_ERRORS="${CI:-OFF}"
}

# Installs Zig, and sets ZIG_TOOLS to a folder with its cc, c++, ar and ranlib for a target such as aarch64-macos.13.3.
use_zig() {
  local requirement="ziglang==0.17.1" tool options
  if [[ ! -e "$cache/zig/$requirement" ]]; then
    make_venv "$cache/zig"
    "$cache/zig/bin/pip" install --quiet --no-compile "$requirement"
    touch "$cache/zig/$requirement"
  fi
  zig_folder="$("$cache/zig/bin/python" -c 'import ziglang; print(ziglang.__path__[0])')"
  export ZIG_TOOLS="$cache/zig/$1" ZIG_GLOBAL_CACHE_DIR="$cache/zig/cache"
  [[ ! -d $ZIG_TOOLS ]] || return 0
  mkdir "$ZIG_TOOLS"
  for tool in cc c++ ar ranlib; do
    [[ $tool == c* ]] && options="-target $1 -g0" || options=""
    printf '#!/bin/sh\nexec "%s/zig" %s %s "$@"\n' "$zig_folder" "$tool" "$options" >"$ZIG_TOOLS/$tool"
    chmod +x "$ZIG_TOOLS/$tool"
  done
}

# Sets `bundled` to the CMake definitions for a build with Zig that has all its libraries inside. On Debian their sources
# are those of Debian 13, which are signed and have its security patches. Elsewhere CMake downloads them.
bundle_libraries() {
  bundled=("CMAKE_TOOLCHAIN_FILE=$PWD/cmake/zig.cmake" TRANSOM_BUNDLE_LIBRARIES=ON)
  local folder="$cache/sources" mirror entry name headers package inner
  has apt-get && apt_in_turn update || return 0
  # shellcheck disable=SC2016
  mirror="$(apt-get indextargets --format '$(REPO_URI)' "Label: Debian" | head -1)"
  [[ -n $mirror ]] || return 0
  install_packages make dpkg-dev debian-archive-keyring
  mkdir -p "$folder/lists/partial"
  echo "deb-src [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" >"$folder/sources.list"
  local apt=(apt-get -qq -o "Dir::Etc::SourceList=$folder/sources.list" -o Dir::Etc::SourceParts=/dev/null
             -o "Dir::State::Lists=$folder/lists" -o "Dir::Cache=$folder/lists" -o APT::Sandbox::User="$(id -un)")
  "${apt[@]}" update
  for entry in ZLIB:zlib FMT:fmtlib SIMDJSON:simdjson HWY:highway LIBSPNG:libspng LIBEXIF:libexif \
    LIBJPEG-TURBO:libjpeg-turbo LIBDEFLATE:libdeflate LIBCRYPTO:openssl; do
    name="${entry#*:}"
    [[ -d $folder/$name ]] || (cd "$folder" && "${apt[@]}" source "$name" >/dev/null && mv "$name"-*/ "$name")
    bundled+=("FETCHCONTENT_SOURCE_DIR_${entry%:*}=$folder/$name")
  done
  # These are only headers, which serve any target as they are installed.
  for entry in CLI11:CLI:libcli11:include PROTOZERO:protozero:libprotozero:include JSON:nlohmann:nlohmann-json3:include \
    UTF8CPP:utf8cpp/.:libutfcpp:source; do
    IFS=: read -r name headers package inner <<<"$entry"
    mkdir -p "$folder/$package/$inner"
    cp -Rp "/usr/include/$headers" "$folder/$package/$inner"
    cp "/usr/share/doc/$package-dev/copyright" "$folder/$package/LICENSE"
    bundled+=("FETCHCONTENT_SOURCE_DIR_$name=$folder/$package")
  done
}
