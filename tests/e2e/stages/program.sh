# shellcheck shell=bash
# Stands in for xtb, and for the program of the type `t`, whose inputs have the lines `charge N` and
# `open N`. It moves the last atom by 0.1 Å, and the energy is minus that atom's z.
# Files in the folder above steer the run of FOLDER/STEM: FOLDER.STEM.wait, .fail and .saddle.
input=${1#./}
stem=${input%.*}
mark=../${PWD##*/}.$stem
echo "   * xtb version 6.5.1"
echo "${PWD##*/}/$stem" >>../runs
while [[ -e $mark.wait ]]; do sleep 0.02; done

charge=$(awk '$1 == "charge" { print $2 }' "./$input")
open=$(awk '$1 == "open" { print "--uhf", $2 }' "./$input")
[[ $* =~ --chrg\ (-?[0-9]+) ]] && charge=${BASH_REMATCH[1]}
echo "          program call               : xtb $* $open"
[[ -e $mark.fail ]] && echo '#ERROR! it was told to fail' && exit 1
echo "         :: total charge              ${charge:-0} e     ::"
awk 'NF == 4 && $1 ~ /^[A-Z][a-z]?$/ { n++; atom[n] = $1 " " $2 " " $3; z[n] = $4 }
END {
    z[n] += 0.1
    printf "final structure:\n================\n%d\n\n", n
    for (i = 1; i <= n; i++) printf "%s %.8f\n", atom[i], z[i]
    printf "\n          | TOTAL ENERGY              %.8f Eh   |\n", -z[n]
}' "./$input"
[[ -e $mark.saddle ]] && printf 'projected vibrational frequencies\neigval : -300.00 900.00\n'
echo " * finished run on 2024/01/01"
