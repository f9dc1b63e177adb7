#!/usr/bin/env bash
# Stands in for qemu-system-x86_64. Its guest prints its disk, adds a line to it, and powers off once the
# file "off" exists in the job's folder. Other files there make it misbehave.
[[ $1 == --version ]] && exit
printf '%s\n' "$@" >arguments
for word; do
    case $word in
    socket,*) monitor=${word##*fd=} ;;
    if=none,*) disk=${disk:-${word##*file=}} ;;
    esac
done
[[ -e refuse-start ]] && echo "qemu: cannot set up guest memory" >&2 && exit 1
trap 'exit 0' TERM
say() { echo "$1" >&"$monitor"; }
disk_error() {
    say '{"event":"BLOCK_IO_ERROR","data":{"device":"vda","operation":"write","nospace":'"$1"',"reason":"'"$2"'"}}'
    say '{"return":{"status":"io-error"}}'
}

say '{"QMP":{}}'
echo "attempt $BTRUN_ATTEMPT" >>"$disk"
cat "$disk"
echo "$$" >"started.$BTRUN_ATTEMPT"
until [[ -e off && -n ${running:-} ]]; do
    # Only looks: a read that timed out could lose half a line.
    read -r -t 0 -u "$monitor" || { sleep 0.02 && continue; }
    read -r -u "$monitor" request || exit 1
    case $request in
    *'"cont"'*) say '{"return":{}}' && running=1 && echo >>continued ;;
    *query-status*)
        if [[ -e disk-full ]]; then
            disk_error true "No space left on device"
        elif [[ -e disk-broken ]]; then
            disk_error false "Input/output error"
        else
            say '{"return":{"status":"running"}}'
        fi
        ;;
    *query-machines*) say '{"return":[{"name":"pc-i440fx-7.2","alias":"pc"}]}' ;;
    *savevm*)
        if [[ -e hang-in-save ]]; then
            echo torn >"$disk" && echo >saving && sleep 600
        elif [[ -e refuse-save ]]; then
            echo torn >"$disk" && say '{"return":"Error: no room for the snapshot\r\n"}'
        else
            say '{"return":""}'
        fi
        ;;
    *quit*) say '{"event":"SHUTDOWN","data":{"guest":false,"reason":"host-qmp-quit"}}' && say '{"return":{}}' && exit ;;
    *) say '{"return":{}}' ;;
    esac
done
say '{"event":"SHUTDOWN","data":{"guest":true,"reason":"guest-shutdown"}}'
