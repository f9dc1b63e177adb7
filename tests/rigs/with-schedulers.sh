#!/bin/bash
# with-schedulers.sh COMMAND...: start Slurm, Grid Engine, HTCondor and sshd where only loopback
# exists, run COMMAND, and stop them again. Needs root, and each rig's "install".
#
# COMMAND finds the rigs in $BTRUN_TEST_RIGS/{slurm,sge,condor,sshd}.
set -euo pipefail
here=$(realpath "$(dirname "$0")")
: "${1:?usage: with-schedulers.sh COMMAND...}"
[[ $1 == --isolated ]] || exec "$here/isolate.sh" "$0" --isolated "$@"
shift

rigs=(slurm sge condor sshd)
BTRUN_TEST_RIGS=$(mktemp -d /tmp/btrun-rigs-XXXXXX)
export BTRUN_TEST_RIGS
chmod 755 "$BTRUN_TEST_RIGS"

for_each_rig() {
    local rig pid pids=() status=0
    for rig in "${rigs[@]}"; do
        "$here/$rig.sh" "$1" "$BTRUN_TEST_RIGS/$rig" &
        pids+=($!)
    done
    for pid in "${pids[@]}"; do wait "$pid" || status=1; done
    return $status
}

finish() {
    local status=$?
    wait # for rigs that were still starting when a signal came
    for_each_rig stop || status=1
    if ((status == 0)); then
        rm -r "$BTRUN_TEST_RIGS"
    else
        echo "the rigs' logs are in $BTRUN_TEST_RIGS" >&2
    fi
    exit $status
}
trap finish EXIT
trap 'exit 1' HUP INT TERM

for_each_rig start
"$@"
