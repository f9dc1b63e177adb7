# shellcheck shell=bash
# What the wrapper does for a task before it starts, in the task's folder.
declare btrun_output btrun_log btrun_claim       # as in wrapper.sh
declare btrun_edited                             # the file that tells of edits since the submit
declare btrun_number                             # the least number for the earlier run's files
declare -a btrun_moves btrun_copies              # those files
declare -a btrun_reads btrun_stamps              # what the task reads, and how that was
declare btrun_fixed_input btrun_fixed_sum        # an input that must be as it was, and its digest
declare -a btrun_wanted                          # what a restart has to find
declare btrun_is_restart                         # 1 if the scheduler has started it before
declare -a btrun_leftovers btrun_longer_stems    # the starts of its own names, and of others'
declare btrun_repair btrun_repair_file           # the code for a repaired run, and a file for it
declare btrun_repair_variable                    # what names that file to the task's script
declare btrun_rescue_variable                    # what has that script only empty its scratch
declare btrun_stop_file btrun_stop_text          # what asks its program to stop, if anything does
declare btrun_stop_share btrun_max_margin        # how long before the deadline it is asked
declare btrun_deadline                           # as in wrapper.sh
declare btrun_stopped                            # the file that tells what came of that
declare btrun_note_start btrun_stem              # to find its private folder, and what is back
declare btrun_hands_back                         # 1 if btrun is to start it again, else 0
declare btrun_has_scratch                        # 1 if its script makes a private folder, else 0

# Fails if the scheduler starts the task again, and btrun can send it from its last geometry.
# The arguments are the job's command.
btrun_refuse_restart() {
    if ((btrun_is_restart && btrun_hands_back)); then
        echo restarted >"$btrun_stopped"
        # A repaired run has left its products in a private folder.
        if [[ $btrun_repair ]] && btrun_offer_repair; then
            env -- "$btrun_rescue_variable=all" "$@" </dev/null >>"$btrun_log" 2>&1
        fi
        return 1
    fi
    rm -f -- "$btrun_stopped"
}

# Ends a task that runs in the node's own scratch, if the scheduler is about to kill it. Its script
# then has a twentieth of the limit $1, but at most 50 seconds, to bring its files back.
btrun_end_before_kill() {
    local now scratch
    printf -v now '%(%s)T' -1
    ((now >= btrun_deadline - ($1 < 1000 ? $1 / 20 : 50))) || return
    IFS= read -r -d '' scratch <"$btrun_note_start$HOSTNAME"
    [[ $scratch == /* && -f $scratch/.btrun-scratch-sent ]] && kill -TERM -- -$$
} 2>/dev/null

# Runs the task's script once more if it was cut off before it had emptied this start's scratch.
# The arguments are the job's command.
btrun_rescue_scratch() {
    local note=$btrun_note_start$HOSTNAME
    [[ $btrun_has_scratch == 1 && -f $note && ! $btrun_claim -nt $note ]] || return 0
    env -- "$btrun_rescue_variable=1" "$@" </dev/null >>"$btrun_log" 2>&1
}

# Writes the stop file where the program runs, if that has started.
btrun_ask_to_stop() {
    local file=$btrun_stop_file scratch inner state=made
    [[ -e $btrun_output ]] || return
    { IFS= read -r -d '' scratch && IFS= read -r -d '' inner; } <"$btrun_note_start$HOSTNAME"
    [[ ! -f $scratch/.btrun-scratch-sent || $file == /* ]] || file=$scratch/$inner$file
    [[ ! -s $file && ! -L $file ]] || return
    # MOPAC has made it, empty, and removes it however it ends.
    [[ ! -e $file ]] || state=filled
    echo "$state" >"$btrun_stopped" && printf %s "$btrun_stop_text" >>"$file"
} 2>/dev/null

# Has the program asked to stop shortly before the deadline.
btrun_start_stop_timer() {
    local left=$((btrun_deadline - $(date +%s))) margin
    btrun_timer=
    [[ $btrun_stop_file ]] && ((left > 0)) || return 0
    margin=$(((left + btrun_stop_share - 1) / btrun_stop_share))
    ((margin < btrun_max_margin)) || margin=$btrun_max_margin
    # The timer waits on a pipe, so it ends with the wrapper, and leaves no process behind.
    exec {btrun_to_timer}> >(
        trap '' USR1 USR2 XCPU HUP
        read -r -t $((left - margin)).1
        (($? <= 128)) || btrun_ask_to_stop
    )
    btrun_timer=$!
}

# Ends that timer, and leaves no stop file behind. A program that has removed it has obeyed.
btrun_end_stop_timer() {
    local file state
    [[ $btrun_timer ]] || return 0
    exec {btrun_to_timer}>&-
    wait "$btrun_timer"
    read -r state <"$btrun_stopped" || return 0
    for file in "$btrun_stop_file" "$btrun_stem/$btrun_stop_file"; do
        [[ ! -f $file ]] || { rm -f -- "$file" && state=unread; }
    done
    [[ $state != made ]] || echo obeyed >"$btrun_stopped"
} 2>/dev/null

# Has the task's script run the repaired input, if there is one.
btrun_offer_repair() {
    unset "$btrun_repair_variable"
    [[ $btrun_repair ]] || return 0
    printf %s "$btrun_repair" >"$btrun_repair_file" &&
        export "$btrun_repair_variable=$PWD/$btrun_repair_file"
}

btrun_sum_of() {
    local sum
    sum=$(sha256sum 2>/dev/null <"$1") || sum=-
    echo "${sum%% *}"
}

# Whether $1 is one of the further arguments.
btrun_is_among() {
    local other
    for other in "${@:2}"; do
        [[ $other != "$1" ]] || return 0
    done
    return 1
}

# Fails if the task may not start. Otherwise notes each file that has changed, with its digest.
btrun_note_edits() {
    local index file
    if [[ $btrun_fixed_input && $(btrun_sum_of "$btrun_fixed_input") != "$btrun_fixed_sum" ]]; then
        # After an earlier start, the run counts as cut off.
        ((btrun_is_restart)) || echo refused >"$btrun_edited"
        return 1
    fi
    for index in "${!btrun_reads[@]}"; do
        file=${btrun_reads[index]}
        [[ $(LC_ALL=C stat -L -c '%s %.9Y %.9Z' -- "$file" 2>/dev/null) == "${btrun_stamps[index]}" ]] ||
            printf '%s %s\0' "$(btrun_sum_of "$file" 2>/dev/null)" "$file"
    done >"$btrun_edited"
}

# When the scheduler starts the task again, what its last start has written is set aside too.
btrun_find_leftovers() {
    local start file other
    local -a files
    for file in "${btrun_wanted[@]}"; do
        [[ $btrun_claim -nt $file ]] || btrun_is_among "$file" "${btrun_copies[@]}" ||
            btrun_copies+=("$file")
    done
    for start in "${btrun_leftovers[@]}"; do
        if [[ $start ]]; then files=({,.}"$start"[._-]*); else files=(*); fi
        for file in "${files[@]}"; do
            [[ -f $file && ! $btrun_claim -nt $file && $file != "$btrun_output" ]] || continue
            for other in "${btrun_longer_stems[@]}"; do
                [[ ${file#.} != "$other"[._-]* ]] || continue 2
            done
            btrun_is_among "$file" "${btrun_moves[@]}" "${btrun_wanted[@]}" "${btrun_reads[@]}" ||
                btrun_moves+=("$file")
        done
    done
}

# Gives the earlier output and its products one number.
btrun_set_aside() {
    local file is_free=
    [[ ! -f $btrun_output ]] || btrun_moves+=("$btrun_output")
    until [[ $is_free ]]; do
        is_free=yes
        for file in "${btrun_copies[@]}" "${btrun_moves[@]}"; do
            [[ -e $file.$btrun_number || -L $file.$btrun_number ]] && is_free=
        done
        [[ $is_free ]] || ((btrun_number++))
    done
    for file in "${btrun_copies[@]}"; do
        [[ ! -e $file ]] || cp -RLp -- "$file" "$file.$btrun_number" || return
    done 2>>"$btrun_log"
    for file in "${btrun_moves[@]}"; do
        [[ ! -e $file && ! -L $file ]] || mv -- "$file" "$file.$btrun_number" || return
    done 2>>"$btrun_log"
}
