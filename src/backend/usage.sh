# shellcheck shell=bash
# How the wrapper watches its job's processes, by /proc and bash's own commands alone.
declare btrun_usage    # the file that gets what was seen
declare btrun_deadline # when the time limit ends, in seconds since 1970, or 0
declare btrun_is_alone # 1 if the job has one node, else 0
declare btrun_output   # a task's output
declare btrun_pid      # the job's first process

# Sets btrun_children to those of the process $1.
btrun_find_children() {
    local list
    local -a some
    btrun_children=()
    for list in "/proc/$1/task/"*/children; do
        some=()
        read -ra some <"$list"
        btrun_children+=("${some[@]}")
    done 2>/dev/null
}

# Sets btrun_stat to the fields of /proc/$1/stat, from the state on.
btrun_read_stat() {
    local line=
    read -r line 2>/dev/null <"/proc/$1/stat" && read -ra btrun_stat <<<"${line##*) }"
}

# Whether the job's first process has yet to end. Bash can miss a SIGCHLD, and then leaves it as a
# zombie, which `kill` still finds.
btrun_job_lives() {
    kill -0 "$btrun_pid" 2>/dev/null || return
    ! btrun_read_stat "$btrun_pid" || [[ ${btrun_stat[0]} != Z ]]
}

# Sends the signal $1 to the topmost processes below $2 that have a handler for it.
btrun_signal_handlers() {
    local child bit=$((1 << ($(kill -l "$1") - 1)))
    btrun_find_children "$2"
    for child in "${btrun_children[@]}"; do
        btrun_read_stat "$child" || continue
        if ((btrun_stat[31] & bit)); then
            kill -s "$1" "$child" 2>/dev/null
        else
            btrun_signal_handlers "$1" "$child"
        fi
    done
}

# Passes on a signal by which a scheduler warns a job. A task's script has no use for it, and most
# programs would die of it, so there it goes only to those that have a handler.
btrun_pass_on() {
    if [[ $btrun_output ]]; then
        # In a subshell, which further signals do not interrupt.
        (btrun_signal_handlers "$1" "$btrun_pid")
    else
        kill -s "$1" "$btrun_pid" 2>/dev/null
    fi
}

# Adds the process $1 and those below it to btrun_ticks and btrun_kb.
btrun_add_up() {
    local child key size name share=0 resident=0
    btrun_read_stat "$1" || return
    ((btrun_ticks += btrun_stat[11] + btrun_stat[12] + btrun_stat[13] + btrun_stat[14]))
    # Its share of the pages that it has in common with others, where the kernel tells.
    while read -r key size _; do
        [[ $key != Pss: ]] || share=$size
    done 2>/dev/null <"/proc/$1/smaps_rollup"
    while read -r key size _; do
        case $key in
        Name:) name=$size ;;
        VmRSS:) resident=$size ;;
        VmHWM:) ((size < btrun_peak_kb)) || btrun_peak_kb=$size ;;
        esac
    done 2>/dev/null <"/proc/$1/status"
    ((btrun_kb += share ? share : resident))
    # What these start is not below the job, so its figures would be far too low.
    case $name in srun | aprun | jsrun | qrsh | pbsdsh) btrun_is_alone=0 ;; esac
    btrun_find_children "$1"
    for child in "${btrun_children[@]}"; do btrun_add_up "$child"; done
}

# Writes the time, the deadline, and the CPU time and peak memory so far, until its input ends. So
# they are known even if the job is killed outright.
btrun_watch_usage() {
    local btrun_peak_kb=0 btrun_ticks btrun_kb most_ticks=0 began=$SECONDS pause=0.2 now figures
    local is_over=0
    trap '' TERM HUP INT QUIT USR1 USR2 XCPU ALRM
    [[ -e /proc/$$/task/$$/children ]] || btrun_is_alone=0
    until ((is_over)); do
        read -r -t "$pause" _
        is_over=$(($? <= 128))
        # The wrapper has the CPU time of the processes that have ended.
        btrun_kb=0 btrun_ticks=0
        ! btrun_read_stat $$ || btrun_ticks=$((btrun_stat[13] + btrun_stat[14]))
        ((is_over || !btrun_is_alone)) || btrun_add_up "$btrun_pid"
        ((btrun_kb < btrun_peak_kb)) || btrun_peak_kb=$btrun_kb
        ((btrun_ticks < most_ticks)) || most_ticks=$btrun_ticks
        figures=
        ((!btrun_is_alone)) || figures="$most_ticks $btrun_peak_kb"
        printf -v now '%(%s)T' -1
        echo "$now $btrun_deadline $figures" >"$btrun_usage"
        pause=$(((SECONDS - began) / 20))
        pause=$((pause < 1 ? 1 : pause > 30 ? 30 : pause))
    done
}
