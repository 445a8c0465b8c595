# shellcheck shell=sh
# Collects the Debian packages that are missing, then installs them at once.

missing=

fail() {
    echo "setup: $*" >&2
    exit 1
}

has_command() {
    command -v "$1"
}

# need PACKAGE PROBE...: the package is missing if the probe fails.
need() {
    package=$1
    shift
    "$@" >/dev/null 2>&1 || missing="$missing $package"
}

as_root() {
    if [ "$(id -u)" -eq 0 ]; then "$@"; else sudo "$@"; fi
}

install_missing() {
    if [ -z "$missing" ]; then
        echo "setup: no package is missing"
        return
    fi
    has_command apt-get >/dev/null || fail "this system has no apt-get; install its equivalents of:$missing"
    [ "$(id -u)" -eq 0 ] || has_command sudo >/dev/null || fail "there is no sudo; as root, run: apt-get install$missing"
    echo "setup: installing$missing"
    as_root apt-get update -qq || echo "setup: could not refresh every package list; going on with those at hand" >&2
    # shellcheck disable=SC2086  # one word per package
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends $missing >/dev/null ||
        fail "apt-get could not install:$missing"
}
