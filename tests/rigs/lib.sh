# shellcheck shell=bash
# Shared by the rig scripts. Each one defines do_install and do_start, then
# calls main. `start DIR` writes DIR/env.sh; source it to reach the rig.
set -euo pipefail

GRACE=20 # seconds between SIGTERM and SIGKILL

die() { echo "${0##*/}: $*" >&2; exit 1; }

apt_install() {
    # dpkg-query fails on a package that it never saw, so only its output counts.
    [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$@" 2>&1 | sort -u) != installed ]] || return 0
    apt-get -o DPkg::Lock::Timeout=900 update -qq
    DEBIAN_FRONTEND=noninteractive \
        apt-get -o DPkg::Lock::Timeout=900 install -y --no-install-recommends "$@"
}

# unpack_from_trixie PACKAGE PREFIX: Debian 13's package with all that it needs, without installing it.
unpack_from_trixie() {
    local state=$2/apt mirror deb
    apt_install debian-archive-keyring
    apt-get -o DPkg::Lock::Timeout=900 update -qq
    # shellcheck disable=SC2016  # a field of apt
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
    mkdir -p "$state"/{lists,archives}/partial
    : >"$state/status"
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" \
        >"$state/sources.list"
    local apt=(apt-get -qq -o "Dir::Etc::SourceList=$state/sources.list"
        -o Dir::Etc::SourceParts=/dev/null -o "Dir::Cache=$state"
        -o "Dir::State=$state" -o "Dir::State::status=$state/status")
    "${apt[@]}" update
    "${apt[@]}" install --download-only --no-install-recommends "$1"
    for deb in "$state"/archives/*.deb; do dpkg-deb -x "$deb" "$2"; done
    rm -r "$state"
}

# For daemons that cannot be trusted to bind to loopback alone.
require_isolation() {
    [[ $(ip -o link show up | grep -vc ': lo:') == 0 ]] ||
        die "a network interface other than lo is up; run this under isolate.sh"
}

# Start time of a live process, empty if it is gone or a zombie. Recorded next
# to each pid so that stop never signals a stranger that reused the number.
born() {
    sed 's/.*) //' "/proc/$1/stat" 2>/dev/null | awk '$1 != "Z" { print $20 }' || true
}

# spawn NAME COMMAND...: run a foreground daemon, logging to DIR/NAME.out.
spawn() {
    local name=$1; shift
    setsid "$@" </dev/null >"$DIR/$name.out" 2>&1 &
    echo "$! $(born $!) $name" >>"$DIR/pids"
}

# poll SECONDS COMMAND...: retry until the command succeeds or time is up.
poll() {
    local deadline=$((SECONDS + $1)); shift
    until "$@" >/dev/null 2>&1; do
        ((SECONDS < deadline)) || return 1
        sleep 0.1
    done
}

alive() { [[ $(born "$1") == "$2" ]]; }
gone() { ! alive "$@"; }

all_alive() {
    local pid since name
    [[ -f $DIR/pids ]] || return 0
    while read -r pid since name; do alive "$pid" "$since" || return 1; done <"$DIR/pids"
}

# await COMMAND...: poll for a minute, giving up early if a daemon has died.
settled() { ! all_alive || "$@"; }
await() {
    poll 60 settled "$@" || die "timed out on '$*'; see the logs in $DIR"
    all_alive || die "a daemon exited; see the logs in $DIR"
}

# Hook: have the scheduler cancel its jobs, which would outlive its daemons.
drain() { :; }

do_stop() {
    [[ -f $DIR/pids ]] || return 0
    local pid since name
    if [[ -f $DIR/env.sh ]] && all_alive; then
        # The same port means another rig in another namespace: join ours.
        read -r pid since name <"$DIR/pids"
        [[ /proc/$pid/ns/net -ef /proc/self/ns/net ]] ||
            exec nsenter --target "$pid" --net --uts "$0" stop "$DIR"
        # shellcheck source=/dev/null
        (source "$DIR/env.sh" && drain) >/dev/null 2>&1 || true
    fi
    tac "$DIR/pids" | while read -r pid since name; do
        alive "$pid" "$since" || continue
        kill "$pid" || continue
        poll "$GRACE" gone "$pid" "$since" || kill -KILL "$pid" || true
        poll 5 gone "$pid" "$since" || echo "$name (pid $pid) is still running" >&2
    done
    rm "$DIR/pids"
}

main() {
    case "${1-} $#" in
    "install 1") do_install ;;
    "start 2")
        [[ $EUID == 0 ]] || die "start needs root"
        DIR=$(realpath -m -- "$2")
        [[ $DIR =~ ^[A-Za-z0-9/._-]+$ ]] || die "DIR may hold only letters, digits and /._-"
        umask 022
        mkdir -p "$DIR"
        [[ -z $(ls -A "$DIR") ]] || die "$DIR is not empty"
        chmod 755 "$DIR"
        cd "$DIR"
        trap do_stop EXIT # a failed start leaves nothing running
        do_start
        trap - EXIT
        ;;
    "stop 2") DIR=$(realpath -m -- "$2"); do_stop ;;
    *) die "usage: install | start DIR | stop DIR" ;;
    esac
}
