# shellcheck shell=bash
# Each argument is the path of a job's dot files, less the suffix. Prints a line for each:
# CLAIM|STATUS|USAGE, or "unreadable".

# Fails only if the file cannot be opened. One that ends before its line is still being written.
take() { [[ ! -s $stem$1 ]] || { read -r "${1?}" || true; } <"$stem$1"; }

for stem in "$@"; do
    claim=''
    status=''
    usage=''
    # Opening the folder drops an NFS client's cached belief that a file is absent.
    if { true <"${stem%/*}" && take claim && take status; } 2>/dev/null; then
        take usage 2>/dev/null
        echo "$claim|$status|$usage"
    else
        echo unreadable
    fi
done
