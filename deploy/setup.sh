# shellcheck shell=bash
# Sourced by the other scripts: finds varden, installs what is missing, and builds. All that it
# prints goes to standard error.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# The program that VARDEN names, else the checkout's, else the one that was installed beside this.
varden=${VARDEN:-$root/build/varden}
# shellcheck disable=SC2034 # The scripts that source this one use it.
[[ -n ${VARDEN:-} || -d $root/api ]] || varden=$(realpath -m "$root/../../bin/varden")

# shellcheck disable=SC2034 # The scripts that source this one use it.
build_packages=(
    gcc libc6-dev cmake ninja-build pkg-config protobuf-c-compiler
    libgrpc-dev libprotobuf-c-dev libuv1-dev libdnnl-dev libjansson-dev zlib1g-dev libisal-dev
    libssl-dev openssl libxxhash-dev libfarmhash-dev uthash-dev libcmocka-dev dataset-fashion-mnist
    dpkg-dev file libcsv-dev libutf8proc-dev libmicrohttpd-dev
)

say() {
    printf '%s\n' "$*" >&2
}

die() {
    say "$(basename "$0"): $*"
    exit 1
}

# install_packages PACKAGE...: those that are missing.
install_packages() {
    local package missing=() as_root=()
    if ! command -v apt-get >/dev/null || ! command -v dpkg-query >/dev/null; then
        say "This system has no apt-get. If the build fails, install its equivalents of these"
        say "Debian packages: $*"
        return
    fi
    for package in "$@"; do
        if [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) != installed* ]]; then
            missing+=("$package")
        fi
    done
    ((${#missing[@]})) || return 0
    if ((EUID != 0)); then
        command -v sudo >/dev/null || die "as root, run: apt-get install ${missing[*]}"
        as_root=(sudo)
    fi
    say "Installing ${missing[*]}"
    "${as_root[@]}" apt-get update -qq >&2
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
}

# install_environment FOLDER PACKAGE...: from conda-forge, unless the folder has just these already.
install_environment() {
    local folder=$1
    shift
    [[ $(cat "$folder/.varden-packages" 2>/dev/null) != "$*" ]] || return 0
    command -v micromamba >/dev/null ||
        die "install micromamba, the conda package manager, to get these from conda-forge: $*"
    local action=create
    [[ ! -d $folder/conda-meta ]] || action=install
    micromamba "$action" -y -q -p "$folder" -c conda-forge "$@" >&2
    printf '%s\n' "$*" >"$folder/.varden-packages"
}

# configure FOLDER [CMAKE_FLAG...]: a folder keeps its earlier flags and generator.
configure() {
    local folder=$root/$1
    shift
    CMAKE_GENERATOR=${CMAKE_GENERATOR:-Ninja} cmake -S "$root" -B "$folder" --log-level=WARNING "$@" >&2
}

# compile FOLDER TARGET...
compile() {
    local folder=$root/$1
    shift
    cmake --build "$folder" --parallel "$(nproc)" --target "$@" >&2
}

# run_tests FOLDER [CTEST_FLAG...]
run_tests() {
    local folder=$root/$1
    shift
    ctest --test-dir "$folder" --parallel "$(nproc)" --output-on-failure --no-tests=error "$@"
}
