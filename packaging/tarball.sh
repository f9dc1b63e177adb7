#!/bin/bash
# Builds target/btrun-VERSION-x86_64-linux.tar.gz, whose programs need only glibc 2.17, and prints its path.
# Needs an x86-64 Linux with Rust, a C compiler, binutils and micromamba.
set -euo pipefail
cd "$(dirname "$0")/.."

triple=x86_64-unknown-linux-gnu
build=$PWD/target/tarball
sysroot=$build/conda/x86_64-conda-linux-gnu/sysroot
programs=(btrun btrun-submit btrun-worker btrun-q)

die() { echo "tarball.sh: $*" >&2; exit 1; }

# The system's own unwinder needs the system's glibc, so that comes from conda-forge too.
if [[ ! -d $sysroot ]]; then
    command -v micromamba >/dev/null || die "micromamba is needed, to fetch glibc 2.17"
    micromamba create -q -y -p "$build/conda" -c conda-forge sysroot_linux-64=2.17 libgcc-devel_linux-64=14 >&2
fi
flags=(
    -L "$(echo "$build"/conda/lib/gcc/*/*/)" -L "$sysroot/usr/lib64" -L "$sysroot/lib64"
    "-Clink-arg=--sysroot=$sysroot" "-Clink-arg=-B$sysroot/usr/lib64" "-Clink-arg=-Wl,--allow-shlib-undefined"
    "--remap-path-prefix=${CARGO_HOME:-$HOME/.cargo}=cargo"
)
BTRUN_LINK_DYNAMIC=1 CARGO_ENCODED_RUSTFLAGS=$(IFS=$'\x1f' && echo "${flags[*]}") \
    cargo build --locked --release --target $triple --target-dir "$build"
built=$build/$triple/release

for program in "${programs[@]}"; do
    newest=$({ echo GLIBC_2.17 && objdump -p "$built/$program"; } | grep -o 'GLIBC_[0-9.]*' | sort -V | tail -n 1)
    [[ $newest == GLIBC_2.17 ]] || die "$program needs $newest"
    if objdump -p "$built/$program" | grep NEEDED | grep -vE 'lib(c|m|dl|rt|pthread|util)\.so|ld-linux' >&2; then
        die "$program needs more than glibc"
    fi
done

name=$("$built/btrun" --version | tr ' ' -)-x86_64-linux
root=$build/$name
rm -rf "$root"
install -D -t "$root/bin" "${programs[@]/#/$built/}"
for section in 1 5; do install -D -m 644 -t "$root/share/man/man$section" man/*."$section"; done
# Not in share/btrun/envs, where they would hide the user's own types.
install -D -m 644 -t "$root/share/btrun/example-types" types/*.conf
install -D -m 644 -t "$root/share/btrun/examples" examples/*.xyz
install -D -m 644 -t "$root/share/doc/btrun" README*.md LICENSE
cp -r docs "$root/share/doc/btrun/"

completions() { "$built/btrun" completions "$1" | install -D -m 644 /dev/stdin "$root/share/$2"; }
completions zsh zsh/site-functions/_btrun
for program in "${programs[@]}"; do
    completions bash "bash-completion/completions/$program"
    "$built/btrun" completions fish | grep -e "--command $program " |
        install -D -m 644 /dev/stdin "$root/share/fish/vendor_completions.d/$program.fish"
done

tar -C "$build" --sort=name --owner=0 --group=0 --numeric-owner --mode=go=rX -czf "target/$name.tar.gz" "$name"
echo "$PWD/target/$name.tar.gz"
