# What the scripts in ci/ share. Environments go in .envs/ and builds in build/; both can be deleted.
# shellcheck disable=SC2034  # its variables are for the scripts that read it
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
ROOT=$PWD
VERSIONS=(3.9 3.10 3.11 3.12 3.13 3.14 3.14t 3.15)
export PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_QUIET=2 UV_SYSTEM_CERTS=1

# Many tests wait for a process, so there are two of them for each core.
PYTEST_XDIST_AUTO_NUM_WORKERS=$((2 * $(nproc)))
export PYTEST_XDIST_AUTO_NUM_WORKERS

say() { printf '\n== %s\n' "$*" >&2; }
fail() { printf '%s\n' "$*" >&2; exit 1; }

# as_root COMMAND: runs it if this user may, and otherwise prints it and stops.
as_root() {
  if [[ $(id -u) == 0 ]]; then
    sh -c "$1" >&2
  elif sudo -n true 2>/dev/null; then
    sudo sh -c "$1" >&2
  else
    fail "A system package is missing. Install it, and run this again:"$'\n'"  sudo sh -c '$1'"
  fi
}

# need_debian PACKAGE...
need_debian() {
  local missing=() package
  command -v dpkg-query >/dev/null || fail "This needs Debian or Ubuntu, for the packages $*."
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null) == installed* ]] || missing+=("$package")
  done
  ((${#missing[@]} == 0)) ||
    as_root "apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends ${missing[*]} >/dev/null"
}

# need DEBIAN_PACKAGES FEDORA_PACKAGES TEST...: installs the packages unless the test succeeds.
need() {
  local debian=$1 fedora=$2
  shift 2
  "$@" >/dev/null 2>&1 && return
  if command -v dnf >/dev/null; then
    as_root "dnf install -y -q $fedora"
  else
    command -v apt-get >/dev/null || fail "Install what Debian calls $debian, and run this again."
    # shellcheck disable=SC2086
    need_debian $debian
  fi
}

has_libunwind() {
  local name
  name=libunwind-$(uname -m).so.8
  [[ -e ${CONDA_PREFIX:-/none}/lib/$name || $(/sbin/ldconfig -p) == *"$name"* ]]
}

need_build_tools() {
  need g++ gcc-c++ command -v g++
  need libunwind8 libunwind has_libunwind
  need "python3-dev python3-venv" python3-devel "${PYTHON:-python3}" -c \
    'import ensurepip, os, sysconfig; os.stat(sysconfig.get_path("include") + "/Python.h")'
}

# environment NAME [PYTHON]: makes .envs/NAME if need be, and sets BIN to its bin folder.
environment() {
  BIN=$ROOT/.envs/$1/bin
  [[ -e $BIN/../ready ]] && return
  "${2:-${PYTHON:-python3}}" -m venv --clear "$BIN/.."
  "$BIN/pip" install --upgrade 'pip>=25.1'
  touch "$BIN/../ready"
}

# Most of the C++ does not depend on the Python, so with ccache and one build folder it is compiled once.
if command -v ccache >/dev/null; then
  export CMAKE_CXX_COMPILER_LAUNCHER=ccache CCACHE_DIR=$ROOT/build/ccache
fi
BUILD=(--config-settings "build-dir=$ROOT/build/host" --config-settings "cmake.define.SEGVCATCH_WERROR=${CI:-OFF}")

# install_project [PIP_ARGUMENT...]: builds the checkout into the current environment.
install_project() {
  need_build_tools
  say "Building segvcatch into ${BIN#"$ROOT"/}"
  "$BIN/pip" install "${BUILD[@]}" . "$@"
}

need_uv() {
  environment tools
  [[ -x $BIN/uv ]] || "$BIN/pip" install uv
  UV=$BIN/uv
}

# conda_environment NAME PACKAGE...: makes .envs/NAME from conda-forge, and prints its path.
conda_environment() {
  local prefix=$ROOT/.envs/$1
  shift
  command -v micromamba >/dev/null || fail "This needs micromamba, to get $*."
  [[ -d $prefix/conda-meta ]] || micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge "$@" >&2
  echo "$prefix"
}

# python_for VERSION: prints the path of that CPython, from pyenv or else from conda-forge.
python_for() {
  local python package=python=$1
  for python in "${PYENV_ROOT:-$HOME/.pyenv}/versions/$1".*/bin/python3; do
    [[ -x $python ]] && echo "$python" && return
  done
  [[ $1 == *t ]] && package=python-freethreading=${1%t}
  echo "$(conda_environment "python$1" "$package")/bin/python3"
}

ARM64=$ROOT/.envs/arm64
# pauth-impdef signs pointers with a hash that is much quicker to emulate than the architecture's own.
ARM64_CPU=max,pauth-impdef=on

# The version of Debian's own Python, such as 3.11. Emulated systems come from the same release, and have the same.
debian_python() { /usr/bin/python3 -c 'import sys; print("%d.%d" % sys.version_info[:2])'; }

# unpack_debian FOLDER ARCHITECTURE PACKAGE...: unpacks the packages and those that they need, unless FOLDER has them.
# It runs none of their scripts, so it needs neither root nor that processor.
unpack_debian() {
  local folder=$1 architecture=$2 cache=$ROOT/build/apt/$2 package
  shift 2
  [[ $(cat "$folder/.packages" 2>/dev/null) != "$*" ]] || return 0
  say "Unpacking Debian for $architecture into ${folder#"$ROOT"/}"
  rm -rf "$folder" "$cache/archives"
  mkdir -p "$folder"/usr/{bin,sbin,lib,lib64} "$cache"/{lists,archives}/partial
  ln -s usr/{bin,sbin,lib,lib64} "$folder"
  local apt=(apt-get -qq -o APT::Architecture="$architecture" -o APT::Architectures="$architecture"
    -o APT::Sandbox::User="$(id -un)" -o Debug::NoLocking=1
    -o Dir::State::Lists="$cache/lists" -o Dir::Cache="$cache" -o Dir::State::status=/dev/null)
  "${apt[@]}" update
  "${apt[@]}" install --download-only --no-install-recommends "$@" >/dev/null
  for package in "$cache"/archives/*.deb; do
    dpkg-deb --fsys-tarfile "$package" | tar -x --keep-directory-symlink -C "$folder"
  done
  rm -rf "$cache/archives"
  compile_python "$folder/usr/lib/python$(debian_python)"
  echo "$*" >"$folder/.packages"
}

# compile_python FOLDER: bytecode suits any processor, and an emulated one takes long to make it.
compile_python() { /usr/bin/python3 -m compileall -qq "$1" || true; }

# install_wheels FOLDER MACHINE [UV_ARGUMENT...]: puts segvcatch's dependencies for Debian's Python on MACHINE there.
install_wheels() {
  local folder=$1 machine=$2 BIN
  shift 2
  need_uv
  "$UV" pip install --quiet --python /usr/bin/python3 --python-platform "$machine-manylinux_2_34" --only-binary :all: \
    --link-mode copy --target "$folder" -r pyproject.toml "$@"
  compile_python "$folder"
}

# build_site MACHINE [CMAKE_ARGUMENT...]: builds the checkout for Debian's Python into build/MACHINE/site. For aarch64
# it also makes $ARM64/python, which runs Debian's arm64 Python under qemu-user and finds that package.
build_site() {
  local machine=$1 build=$ROOT/build/$1 options=(-DPython_EXECUTABLE=/usr/bin/python3) minor BIN
  shift
  need_debian python3-dev g++ libunwind8
  minor=$(debian_python)
  if [[ $machine == aarch64 ]]; then
    need_debian g++-aarch64-linux-gnu qemu-user
    unpack_debian "$ARM64" arm64 "python$minor" "libpython$minor-dev" libstdc++6 libunwind8
    printf '#!/bin/sh\nPYTHONPATH="%s" exec qemu-aarch64 -cpu %s -L "%s" "%s" "$@"\n' \
      "$build/site:$ARM64/wheels" "$ARM64_CPU" "$ARM64" "$ARM64/usr/bin/python$minor" >"$ARM64/python"
    chmod +x "$ARM64/python"
    options=(-DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DPYBIND11_USE_CROSSCOMPILING=OFF
      -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++
      -DCMAKE_C_FLAGS="-idirafter $ARM64/usr/include" -DCMAKE_CXX_FLAGS="-idirafter $ARM64/usr/include"
      -DPython_EXECUTABLE="$ARM64/python" -DPython_INCLUDE_DIR="$ARM64/usr/include/python$minor"
      -DSEGVCATCH_LIBUNWIND="$ARM64/usr/lib/aarch64-linux-gnu/libunwind-aarch64.so.8")
  fi
  environment tools
  [[ -x $BIN/ninja ]] || "$BIN/pip" install cmake ninja pybind11
  say "Building for $machine"
  local PATH=$BIN:$PATH
  cmake -S . -B "$build" -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=Release -DSEGVCATCH_WERROR=ON \
    -Dpybind11_DIR="$(python -m pybind11 --cmakedir)" "${options[@]}" "$@" >/dev/null
  cmake --build "$build" -- --quiet
  rm -rf "$build/site"
  cmake --install "$build" --prefix "$build/site" >/dev/null
  cp -R python/segvcatch "$build/site"
  compile_python "$build/site"
}
