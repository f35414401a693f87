# Sourced from the top of the checkout, by the scripts that need Debian's or conda-forge's packages.

# conda is often only a function of the user's shell, which exports its program's path.
find_conda() {
  local name
  for name in "${MAMBA_EXE:-micromamba}" mamba "${CONDA_EXE:-conda}"; do
    command -v "$name" && return
  done
  return 1
}

run_conda() {
  local program
  if ! program=$(find_conda); then
    echo "$0: this needs conda, mamba or micromamba; see docs/install.md" >&2
    exit 1
  fi
  CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true "$program" "$@" >/dev/null
}

# Creates .conda from environment.yml unless it is up to date, and puts its tools first on PATH.
use_conda() {
  local prefix=$PWD/.conda
  if ! cmp --silent environment.yml "$prefix/environment.yml"; then
    rm -rf "$prefix"
    echo "Creating $prefix from environment.yml"
    run_conda env create --prefix "$prefix" --file environment.yml
    cp environment.yml "$prefix"
  fi
  # Another environment's compiler and flags would bring in that one's libraries.
  unset CFLAGS CPPFLAGS LDFLAGS CMAKE_ARGS CMAKE_PREFIX_PATH
  export CONDA_PREFIX=$prefix PATH=$prefix/bin:$PATH CC=$prefix/bin/gcc
}

# A checkout that has .conda keeps to it, since its build folder names those tools.
choose_packages() {
  if [[ -e .conda/environment.yml && ! -e build/CMakeCache.txt ]] ||
    grep --quiet --no-messages --fixed-strings "$PWD/.conda/" build/CMakeCache.txt; then
    echo conda
  elif ! grep --quiet --no-messages '^VERSION_CODENAME=bookworm' /etc/os-release; then
    echo conda
  elif ((EUID == 0)) || scripts/install-dependencies --check || ! find_conda >/dev/null; then
    echo debian
  else
    echo conda
  fi
}

provide_dependencies() {
  case ${TONGA_PACKAGES:-$(choose_packages)} in
  conda) use_conda ;;
  debian) scripts/install-dependencies ;;
  *)
    echo "$0: TONGA_PACKAGES must be conda or debian, not $TONGA_PACKAGES" >&2
    exit 2
    ;;
  esac
}
