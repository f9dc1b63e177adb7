# shellcheck shell=bash
# Runs one job on a compute node, which may have only bash and coreutils.
# The first argument is the submission's tag, and the others are the job's command.
declare btrun_dir btrun_folder_variable btrun_umask # where and how it runs
declare btrun_claim btrun_status btrun_log btrun_usage # btrun's own files
declare btrun_out btrun_err btrun_output            # its streams, and a task's output if it has one
declare btrun_keeps_out btrun_keeps_err             # 1 if an earlier file gets a number, else 0
declare btrun_is_element btrun_may_restart btrun_passes_term # 1 or 0
declare btrun_has_copy                              # 1 if its files were sent to this host, else 0
declare btrun_returned btrun_returned_variable      # where a task lists what is back from scratch
declare btrun_reserved_codes                        # exit codes that mean something to the scheduler
declare btrun_limit                                 # the time limit in seconds, or 0
declare btrun_is_killed_at_limit                    # 1 if no TERM comes before that KILL, else 0

btrun_tag=$1
shift

# Gives a file the next free numbered name.
keep_aside() {
    local number=1
    while [[ -e $1.$number || -L $1.$number ]]; do ((number++)); done
    mv -- "$1" "$1.$number" 2>>"$btrun_log"
}

# Keeps a file that is in the way of a stream, unless it is empty or stands for a descriptor.
keep_stream_aside() {
    case $1 in
    /dev/std* | /dev/fd/* | /proc/*) ;;
    *) [[ ! -f $1 || ! -s $1 ]] || keep_aside "$1" ;;
    esac
}

# A trap only notes its signal. It runs within a `read`, whose time-out can break into whatever it
# does, even into a subshell, which then goes on as a second wrapper.
btrun_pid='' btrun_from_watcher=
declare -A btrun_signals
for btrun_signal in USR1 USR2 XCPU ALRM URG HUP INT; do
    # shellcheck disable=SC2064
    trap "btrun_was_interrupted=1 btrun_signals[$btrun_signal]=1" "$btrun_signal"
done

# shellcheck disable=SC2034 # for usage.sh and calculation.sh
btrun_deadline=$((btrun_limit ? $(date +%s) + btrun_limit : 0))

umask "$btrun_umask"

# From here on the status is written by a relative path, so that the folder may be renamed.
cd "$btrun_dir" || exit 97

# parents.sh has looked. A job that the scheduler starts again has passed that check before.
if [[ ${btrun_is_unmet-} && ! -e $btrun_claim ]]; then
    echo unmet >"$btrun_status"
    exit 1
fi
unset btrun_is_unmet

# A second submission of the job, made in a lost race, finds the claim taken and does nothing.
btrun_is_restart=0
if ! (set -C && echo "$btrun_tag" >"$btrun_claim") 2>/dev/null; then
    read -r btrun_owner _ <"$btrun_claim"
    [[ $btrun_may_restart == 1 && $btrun_owner == "$btrun_tag" ]] || exit 1
    btrun_is_restart=1
fi
((!btrun_is_restart)) || [[ ! $btrun_output ]] || btrun_find_leftovers
rm -f "$btrun_status" "$btrun_usage"
echo "$btrun_tag $(date +%s) $(uname -n)" >"$btrun_claim"

# The submitter may itself be an element of an array.
((btrun_is_element)) || unset BTRUN_ARRAY_INDEX
export "$btrun_folder_variable=$PWD"

# A failure here leaves no status, so that an earlier output cannot be judged as this run's.
((!btrun_has_copy)) || btrun_take_own_copies 2>>"$btrun_log" || exit 97
if [[ $btrun_output ]]; then
    btrun_refuse_restart "$@" || exit 97
    ((btrun_has_copy)) || btrun_note_edits || exit 97
    btrun_offer_repair && btrun_set_aside || exit 97
    : >"$btrun_returned"
    export "$btrun_returned_variable=/proc/$$/cwd/${btrun_returned##*/}"
fi
((!btrun_keeps_out)) || keep_stream_aside "$btrun_out" || exit 97
((!btrun_keeps_err)) || keep_stream_aside "$btrun_err" || exit 97

btrun_termed=0
if ((btrun_passes_term)); then
    trap 'btrun_termed=1 btrun_was_interrupted=1; trap btrun_was_interrupted=1 TERM; kill -TERM -- -$$' TERM
else
    trap 'btrun_termed=1 btrun_was_interrupted=1' TERM
fi
# The job cannot yet have a handler for a signal that came before it.
btrun_signals=()
# In the background, since a trap waits for a command in the foreground.
(
    trap - INT QUIT
    exec env -- "$@"
) </dev/null >>"$btrun_out" 2>>"$btrun_err" &
btrun_pid=$!
[[ ! $btrun_output ]] || btrun_start_stop_timer
coproc btrun_watcher { btrun_watch_usage 2>/dev/null; }
btrun_to_watcher=${btrun_watcher[1]}
exec {btrun_from_watcher}<&"${btrun_watcher[0]}"

# Not `wait`: if a signal comes just as the job ends, that can lose the job and block for ever.
# The watcher prints nothing, so the read is a pause that starts no process.
while btrun_job_lives; do
    for btrun_signal in "${!btrun_signals[@]}"; do
        unset "btrun_signals[$btrun_signal]"
        btrun_pass_on "$btrun_signal"
    done
    if [[ $btrun_output ]] && ((btrun_is_killed_at_limit && btrun_limit && !btrun_termed)); then
        btrun_end_before_kill "$btrun_limit"
    fi
    btrun_pause=1
    ((SECONDS > 10)) || btrun_pause=0.1
    read -r -t "$btrun_pause" -u "$btrun_from_watcher" _ || (($? > 128)) || sleep 1
done
btrun_was_interrupted=1
while ((btrun_was_interrupted)); do
    btrun_was_interrupted=0
    wait "$btrun_pid"
    btrun_code=$?
done
# The watcher takes a last look and ends.
exec {btrun_to_watcher}>&-
read -r -t 10 -u "$btrun_from_watcher" _

[[ ! $btrun_output ]] || btrun_rescue_scratch "$@"
[[ ! $btrun_output ]] || btrun_end_stop_timer
sync -- "$btrun_out" "$btrun_err" ${btrun_output:+"$btrun_output"} 2>/dev/null
echo "$btrun_code $(date +%s) $btrun_termed" >"$btrun_status.part" &&
    mv -f -- "$btrun_status.part" "$btrun_status"

[[ " $btrun_reserved_codes " != *" $btrun_code "* ]] || exit 1
# A job that was ended must not pass for a success with those that wait for it.
exit $((btrun_termed && !btrun_code ? 1 : btrun_code))
