#!/bin/bash
# A CRIU that works on current kernels: criu.sh install
#
# Debian 12's criu 3.17 fails its own check on new kernels, so install unpacks
# Debian 13's package and its libraries under a private prefix. PREFIX/bin/criu
# runs it with the prefix's dynamic loader; put that folder on the worker's PATH.
#
#   CRIU_TEST_PREFIX  where install unpacks (/opt/criu-test)
# shellcheck source=lib.sh
source "$(dirname "$0")/lib.sh"

PREFIX=${CRIU_TEST_PREFIX:-/opt/criu-test}

do_install() {
    [[ ! -x $PREFIX/bin/criu ]] || return 0
    local libs
    unpack_from_trixie criu "$PREFIX"
    mkdir -p "$PREFIX/bin"
    libs=$(echo "$PREFIX"/usr/lib/*-linux-gnu)
    cat >"$PREFIX/bin/criu" <<LAUNCHER
#!/bin/sh
exec $(echo "$libs"/ld-linux*) --library-path $libs $PREFIX/usr/sbin/criu "\$@"
LAUNCHER
    chmod +x "$PREFIX/bin/criu"
}

[[ $* == install ]] || die "usage: install"
do_install
