# shellcheck shell=bash
# Sourced by the other scripts: installs the packages that are missing, and builds.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# Debian's names. A package written as NAME:COMMAND is not needed where COMMAND is on the PATH.
# shellcheck disable=SC2034 # the scripts that source this file choose among the lists
{
    build_packages=(build-essential clang:clang meson:meson ninja-build:ninja pkg-config:pkg-config
        python3:python3 graphviz:dot libhwloc-dev libyaml-dev libexpat1-dev libsodium-dev
        libjansson-dev libcmocka-dev libseccomp-dev lld:ld.lld libibverbs-dev lowdown:lowdown)
    test_packages=(qemu-system-x86 busybox-static cpio kmod xz-utils iproute2 ibverbs-providers
        libze-dev spirv-tools:spirv-val libamdhip64-dev llvm:llvm-readelf abigail-tools:abidiff mandoc:mandoc
        nftables zsh:zsh git:git)
    bench_packages=(libopenmpi-dev openmpi-bin:mpirun libucx-dev perftest)
}

say() {
    printf '%s: %s\n' "${0##*/}" "$*" >&2
}

refuse() {
    say "$*"
    printf "Try '%s --help'.\n" "$0" >&2
    exit 2
}

print_version() {
    printf '%s %s\n' "${0##*/}" "$(sed -n "s/^ *version: '\(.*\)',$/\1/p" "$root/meson.build")"
}

have() {
    command -v "$1" >/dev/null
}

is_installed() {
    if [[ $1 == *:* ]] && have "${1#*:}"; then
        return 0
    fi
    dpkg-query -W -f '${db:Status-Status}\n' "${1%:*}" 2>/dev/null | grep -qx installed
}

# install_packages PACKAGE...
install_packages() {
    local package missing=() as_root=()
    for package in "$@"; do
        is_installed "$package" || missing+=("${package%:*}")
    done
    ((${#missing[@]} > 0)) || return 0
    if ! have apt-get; then
        say "this is not Debian or Ubuntu; the build needs your equivalents of: ${missing[*]}"
        return 0
    fi
    say "installing ${missing[*]}"
    ((EUID == 0)) || as_root=(sudo)
    if ((EUID == 0)) || have sudo; then
        # One unreachable source fails the update, while the packages may well be in the others.
        "${as_root[@]}" apt-get update -qq >&2 || true
        "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
            apt-get install -qq -y -o Dpkg::Use-Pty=0 --no-install-recommends "${missing[@]}" >&2 && return 0
    fi
    say "cannot install them. As root, run: apt-get install ${missing[*]}"
    exit 1
}

# Debian 12's own clang does not know AMD's MI300 or RDNA 3.
install_newer_clang() {
    install_packages clang-19 lld-19
}

# Without it, Intel's GPUs get no kernels. Its version must be clang's, so that is installed first.
install_spirv_writer() {
    local name
    name=llvm-spirv-$(clang -dumpversion 2>/dev/null | cut -d. -f1) || return 0
    (install_packages "$name:$name") || say "going on without kernels for Intel's GPUs"
}

# Shows a command's output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1) && return 0
    printf '%s\n' "$output" >&2
    exit 1
}

# Installs NVIDIA's NCCL from PyPI, which the tests hold Byway's against, and sets nccl_option.
install_nccl() {
    local version=2.32.7
    local place=$root/build/nccl-$version
    # shellcheck disable=SC2034 # for the scripts that source this file
    nccl_option=-Dnccl=$place/nvidia/nccl
    [[ ! -f $place/nvidia/nccl/include/nccl.h ]] || return 0
    say "installing NCCL $version in $place"
    install_packages python3-venv
    quietly python3 -m venv "$place/venv"
    quietly "$place/venv/bin/pip" install --no-deps --target "$place" "nvidia-nccl-cu13==$version"
}

# build FOLDER [-DOPTION=VALUE]...
build() {
    local folder=$1 turn
    shift
    say "building in $folder"
    # Scripts that run side by side take turns.
    mkdir -p "$folder"
    exec {turn}<"$folder"
    if ! flock --timeout 1800 "$turn"; then
        say "no turn to build in $folder within 30 minutes: is another build stuck there?"
        exit 1
    fi
    if [[ ! -f $folder/build.ninja ]]; then
        install_spirv_writer
        quietly meson setup "$@" "$folder" "$root"
        touch "$folder/configured"
    elif [[ /usr/include -nt $folder/configured ]]; then
        # Meson remembers that a header was missing, and would go on leaving its tests out. With
        # this file emptied it asks again; unlike --wipe, that keeps the rest of the folder.
        : >"$folder/meson-private/coredata.dat"
        quietly meson setup --reconfigure "$@" "$folder" "$root"
        touch "$folder/configured"
    elif (($# > 0)); then
        quietly meson configure "$@" "$folder"
    fi
    if [[ -t 2 ]]; then
        ninja -C "$folder" >&2
    else
        quietly ninja -C "$folder"
    fi
    exec {turn}<&-
}
