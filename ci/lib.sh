# What the scripts in ci/ share. Environments go in .envs/ and builds in build/; both can be deleted.
# shellcheck disable=SC2034  # its variables are for the scripts that read it
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
ROOT=$PWD
VERSIONS=(3.9 3.10 3.11 3.12 3.13 3.14 3.14t 3.15)
export PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_QUIET=2 UV_SYSTEM_CERTS=1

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
