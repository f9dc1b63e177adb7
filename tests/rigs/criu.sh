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
    apt_install debian-archive-keyring
    local state=$PREFIX/apt mirror deb libs
    # shellcheck disable=SC2016  # a field of apt
    mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' 'Release: bookworm' | sed -n 1p)
    mkdir -p "$state"/{lists,archives}/partial "$PREFIX/bin"
    : >"$state/status"
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" \
        >"$state/sources.list"
    local apt=(apt-get -qq -o "Dir::Etc::SourceList=$state/sources.list"
        -o Dir::Etc::SourceParts=/dev/null -o "Dir::Cache=$state"
        -o "Dir::State=$state" -o "Dir::State::status=$state/status")
    "${apt[@]}" update
    "${apt[@]}" install --download-only --no-install-recommends criu
    for deb in "$state"/archives/*.deb; do
        [[ $deb == */python* || $deb == */libpython* ]] || dpkg-deb -x "$deb" "$PREFIX"
    done
    rm -r "$state"
    libs=$(echo "$PREFIX"/usr/lib/*-linux-gnu)
    cat >"$PREFIX/bin/criu" <<LAUNCHER
#!/bin/sh
exec $(echo "$libs"/ld-linux*) --library-path $libs $PREFIX/usr/sbin/criu "\$@"
LAUNCHER
    chmod +x "$PREFIX/bin/criu"
}

[[ $* == install ]] || die "usage: install"
do_install
