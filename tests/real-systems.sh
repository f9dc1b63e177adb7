#!/bin/bash
# Runs the ignored tests, which need real programs and systems. A missing one is a failure.
#
#   tests/real-systems.sh install    install what they need (Debian 12, as root)
#   tests/real-systems.sh quick      the set that CI runs
#   tests/real-systems.sh full       all of them
set -euo pipefail
cd "$(dirname "$0")/.."

case ${1:-} in
install)
    apt-get -o DPkg::Lock::Timeout=900 update -qq
    DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=900 install -qq -y --no-install-recommends \
        xtb mopac
    ;;
quick | full)
    cargo test --locked --test chemistry -- --ignored
    ;;
*)
    echo "usage: $0 install | quick | full" >&2
    exit 2
    ;;
esac
