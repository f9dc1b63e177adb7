#!/bin/bash
# Runs the ignored tests, which need real programs and systems. A missing one is a failure.
#
#   tests/real-systems.sh install    install what they need (Debian 12, as root)
#   tests/real-systems.sh quick      the set that CI runs
#   tests/real-systems.sh full       all of them
set -euo pipefail
cd "$(dirname "$0")/.."

in_both_sets() {
    cargo test --locked --test chemistry -- --ignored
    cargo test --locked --test faults -- --ignored --skip a_long_kill_storm
    cargo test --locked --test limits --test shared --test views -- --ignored

}

# The tests take turns on one rig anyway, and this way their timelines stay apart.
on_machines() {
    cargo test --locked --test machines -- --ignored --nocapture --test-threads 1 "$@"
}

# One thread for each scheduler. Built first, since there is no network among the rigs.
on_schedulers() {
    cargo test --locked --test schedulers --no-run
    tests/rigs/with-schedulers.sh cargo test --locked --test schedulers -- --ignored --nocapture --test-threads 3 "$@"
}

case ${1:-} in
install)
    apt-get -o DPkg::Lock::Timeout=900 update -qq
    DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=900 install -qq -y --no-install-recommends \
        xtb mopac nwchem iproute2 e2fsprogs binutils strace openmpi-bin tmux
    tests/rigs/vmrig.sh install
    for rig in slurm sge condor sshd; do "tests/rigs/$rig.sh" install; done
    ;;
quick)
    in_both_sets
    on_schedulers --skip a_thousand_inputs
    on_machines one_folder_of_inputs a_partitioned_host a_power_cut
    ;;
full)
    in_both_sets
    on_schedulers --skip a_thousand_inputs
    on_schedulers a_thousand_inputs
    on_machines
    cargo test --locked --test faults a_long_kill_storm -- --ignored --nocapture
    cargo test --locked --release --test wishes -- --ignored --nocapture --test-threads 1
    cargo test --locked --release --lib a_hundred_thousand_schedules -- --ignored
    ;;
*)
    echo "usage: $0 install | quick | full" >&2
    exit 2
    ;;
esac
