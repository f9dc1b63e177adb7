# shellcheck shell=bash
# Tells the wrapper of a parent whose own status does not show success. A scheduler may start its
# dependants all the same, as Slurm does once a waiting element of an array is cancelled.
declare -a btrun_parents # the status files of the jobs that have to succeed

for btrun_parent in "${btrun_parents[@]}"; do
    # Opening the folder drops an NFS client's cached belief that a file is absent.
    if ! { true <"${btrun_parent%/*}/" && read -r btrun_end <"$btrun_parent"; } 2>/dev/null ||
        [[ $btrun_end != '0 '*' 0' ]]; then
        export btrun_is_unmet=1
        break
    fi
done
