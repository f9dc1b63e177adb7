#!/bin/bash
# A private Podman, Docker or Apptainer with one image, built here from BusyBox:
#   install | start DIR | stop DIR
#
# DIR/bin holds a launcher for the engine, which keeps it to its own storage and
# socket, and DIR/image names the image. Containers get no network.
#
#   CONTAINERS_TEST_ENGINE  podman (the default), docker or apptainer. install
#                           fetches all three if it is unset; apptainer needs micromamba.
#   CONTAINERS_TEST_PREFIX  where install unpacks (/usr/local/lib/containers-test)
# shellcheck source=lib.sh
source "$(dirname "$0")/lib.sh"

PREFIX=${CONTAINERS_TEST_PREFIX:-/usr/local/lib/containers-test}
ENGINE=${CONTAINERS_TEST_ENGINE:-podman}
IMAGE=localhost/btrun-test:1

install_podman() { apt_install podman catatonit; }

# Unpacked, so that no system daemon starts.
install_docker() {
    [[ ! -e $PREFIX/docker/installed ]] || return 0
    mkdir -p "$PREFIX/docker"
    apt-get -o DPkg::Lock::Timeout=900 update -qq
    (
        cd "$PREFIX/docker"
        apt-get -qq download docker.io containerd tini
        for deb in *.deb; do dpkg-deb -x "$deb" . && rm "$deb"; done
        touch installed
    )
}

install_apptainer() {
    [[ -x $PREFIX/apptainer/bin/apptainer ]] || micromamba create -q -y -p "$PREFIX/apptainer" -c conda-forge apptainer
}

do_install() {
    apt_install runc busybox-static
    for engine in ${CONTAINERS_TEST_ENGINE:-podman docker apptainer}; do "install_$engine"; done
}

# Relative, so that containers stay within the caller's own cgroups.
cgroup_parent() { echo "btrun-rig-$(cksum <<<"$DIR" | cut -d' ' -f1)"; }

launcher() {
    { echo '#!/bin/bash'; cat; } >"bin/$ENGINE"
    chmod 755 "bin/$ENGINE"
}

import_image() {
    tar -C rootfs -c . | "bin/$ENGINE" import --change 'CMD ["/bin/echo", "default command"]' - $IMAGE >/dev/null
    echo $IMAGE >image
}

# runc, since crun refuses hybrid cgroups. The limits, since root may be unable to raise its own.
start_podman() {
    printf '[containers]\nnetns = "none"\n[engine]\nlock_type = "file"\n' >containers.conf
    launcher <<END
export CONTAINERS_CONF=$DIR/containers.conf
[[ \$1 != create ]] || set -- create --pull=never --cgroups=no-conmon --cgroup-parent $(cgroup_parent) \\
    --ulimit nofile=1024:1024 --ulimit nproc=4096:4096 "\${@:2}"
exec $(command -v podman) --root $DIR/root --runroot $DIR/run --tmpdir $DIR/tmp --storage-driver vfs \\
    --network-config-dir $DIR/networks --runtime runc --cgroup-manager cgroupfs --events-backend none "\$@"
END
    import_image
}

# Its own /run and /opt hide any other containerd from the daemon, and catch what it writes there.
start_docker() {
    local root=$PREFIX/docker
    echo "{\"deprecated-key-path\": \"$DIR/key.json\"}" >daemon.json
    launcher <<END
[[ \$1 != create ]] || set -- create --pull=never "\${@:2}"
exec $root/usr/bin/docker --config $DIR/client --host unix://$DIR/socket "\$@"
END
    spawn dockerd env PATH="$root/usr/bin:$root/usr/sbin:$PATH" unshare --mount --net sh -ec \
        'mount -t tmpfs none /run; mount -t tmpfs none /opt; exec "$@"' sh \
        dockerd --config-file daemon.json --host "unix://$DIR/socket" --data-root "$DIR/data" --exec-root "$DIR/exec" \
        --pidfile "$DIR/pid" --iptables=false --ip6tables=false --ip-forward=false --ip-masq=false --bridge=none \
        --storage-driver vfs --init-path "$root/usr/bin/tini-static" --cgroup-parent "$(cgroup_parent)"
    await bin/docker version
    import_image
}

start_apptainer() {
    launcher <<END
export PATH=$PREFIX/apptainer/bin:\$PATH APPTAINER_CACHEDIR=$DIR/cache APPTAINER_CONFIGDIR=$DIR/config
exec $PREFIX/apptainer/bin/apptainer "\$@"
END
    mkdir rootfs/.singularity.d
    printf '#!/bin/sh\necho default command\n' >rootfs/.singularity.d/runscript
    chmod 755 rootfs/.singularity.d/runscript
    bin/apptainer --silent build image.sif rootfs
    echo "$DIR/image.sif" >image
}

do_start() {
    mkdir -p bin rootfs/{bin,etc,tmp,dev,proc,sys,var/tmp}
    chmod 1777 rootfs/tmp
    cp /bin/busybox rootfs/bin/
    for name in $(busybox --list); do [[ -e rootfs/bin/$name ]] || ln -s busybox "rootfs/bin/$name"; done
    touch rootfs/in-the-image rootfs/etc/{passwd,group}
    "start_$ENGINE"
    # So that stop clears up after an engine that has no daemon, too.
    spawn keeper sleep infinity
    echo "export PATH=$DIR/bin:\$PATH" >env.sh
}

drain() {
    local engine
    for engine in "$DIR"/bin/{podman,docker}; do
        [[ ! -x $engine ]] || "$engine" ps --all --quiet | xargs --no-run-if-empty "$engine" rm --force
    done
    find /sys/fs/cgroup -depth -type d -path "*/$(cgroup_parent)*" -delete
}

main "$@"
