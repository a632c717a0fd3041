# shellcheck shell=bash
# The package managers that scripts/setup can use. Each from_* fails quietly if its manager is not for this machine.

# PostgreSQL will not run as root, and the account that stands in may be barred from a checkout under /root.
if [ "$(id -u)" = 0 ]; then tools=/opt/teei-tools; else tools="${XDG_CACHE_HOME:-$HOME/.cache}/teei-tools"; fi
apt_is_updated=

say() { echo "==> $*" >&2; }

has() { command -v "$1" >/dev/null; }

give_up() {
    echo "Could not find or install $1. Install it yourself, put it on PATH, and run this again." >&2
    exit 1
}

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

can_use_apt() {
    has apt-get && { [ "$(id -u)" = 0 ] || { has sudo && sudo -v -p "Password for sudo, to install with apt: "; }; }
}

# from_apt PACKAGE [OLDEST VERSION]
from_apt() {
    can_use_apt || return
    [ -n "$apt_is_updated" ] || as_root apt-get update -qq || true  # One dead source need not stop the rest.
    apt_is_updated=yes
    local offered
    offered=$(LC_ALL=C apt-cache policy "$1" | sed -n 's/.*Candidate: \([0-9]\)/\1/p')
    [ -n "$offered" ] && dpkg --compare-versions "$offered" ge "${2:-0}" || return
    say "Installing $1 with apt. If apt starts it as a system service, teei neither uses nor needs that one."
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$1" >/dev/null
}

# from_brew FORMULA
from_brew() {
    has brew || return
    say "Installing $1 with Homebrew"
    brew install --quiet "$1"
}

# from_conda PACKAGE [PROGRAM TO LINK INTO .venv]
from_conda() {
    local prefix="$tools/${1%%[>=]*}"
    if [ ! -e "$prefix/complete" ]; then
        say "Installing $1 from conda-forge into $prefix"
        rm -rf "$prefix"
        conda_create "$prefix" "$1" && touch "$prefix/complete" || return
    fi
    [ -z "${2:-}" ] || ln -sf "$prefix/bin/$2" ".venv/bin/$2"
    hash -r
}

conda_create() {
    local conda
    for conda in micromamba mamba conda; do
        if has "$conda"; then
            "$conda" create --quiet --yes --prefix "$1" --override-channels --channel conda-forge "$2" >/dev/null
            return
        fi
    done
    # No conda here. Its installer is also a Python library, which runs on the old Python that macOS ships.
    python3 -m venv "$tools/rattler" &&
        "$tools/rattler/bin/python" -m pip install --quiet --disable-pip-version-check --only-binary :all: py-rattler &&
        "$tools/rattler/bin/python" scripts/conda_create.py "$1" "$2"
}
