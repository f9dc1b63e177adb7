#!/usr/bin/env bash
# Stands in for qemu-img: an overlay is a copy. With a file "full" beside the target, converting fails.
source=${*: -2:1} target=${*: -1}
case $1 in
info) echo '{"format":"raw"}' ;;
create) cp "$source" "$target" ;;
convert)
    [[ -e ${target%/*}/full ]] && echo "qemu-img: No space left on device" >&2 && exit 1
    cat "$source" >"$target"
    ;;
esac
