#!/usr/bin/env bash
# What the manual names exists, and it names every command, flag and public function.
# shellcheck disable=SC2016 # Backquotes are Markdown's here.
set -euo pipefail
# shellcheck source=tests/docs/pages.sh
source "$VARDEN_SOURCE/tests/docs/pages.sh"

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

mapfile -t commands < <("$VARDEN" --help | awk '/^  [a-z]/ { print $1 }')
for command in "${commands[@]}"; do
    "$VARDEN" "$command" --help >"$command.help"
done
cc -E -P "$VARDEN_SOURCE/api/varden.h" >declarations
# Pages also name CMake targets and metrics, and may give just the start of a name.
{
    grep -ohP '\bvarden_\w+' declarations "$VARDEN_SOURCE/deploy/package/CMakeLists.txt"
    grep -oP '\{"\K\w+' "$VARDEN_SOURCE/master/monitor/metrics.c" | sed 's/^/varden_/'
} >known_names

flags_in() { grep -oE -- '(^|[^a-z-])--[a-z][a-z_-]*' | sed 's/^[^-]//' | sort -u; }
flags_of() { awk '/^  --/ { print $1 }' "$1.help"; }

check_links() {
    local link file
    while read -r link; do
        file=$1
        [[ $link == '#'* ]] || file=$(dirname "$1")/${link%%#*}
        if [[ ! -e $file ]] || { [[ $link == *'#'* ]] && ! prose "$file" | sed -n 's/^#\+ //p' |
            tr 'A-Z ' 'a-z-' | tr -cd 'a-z0-9_\n-' | grep -xF -- "${link#*#}" >/dev/null; }; then
            echo "$1: the link $link leads nowhere"
        fi
    done < <(prose "$1" | grep -oP '\]\(\K(?!https?:)[^)]+' | sort -u)
}

check_names() {
    local name
    while read -r name; do
        [[ -e $VARDEN_SOURCE/$name ]] || echo "$1: there is no file $name"
    done < <(grep -oP '(?<![\w/.:-])(api|common|deploy|examples|master|proto|ps|tests|worker)/[a-z0-9_/.-]*[a-z0-9_/]' "$1" | sort -u)
    awk -v page="$1" 'NR == FNR { known = known " " $0; next }
        !index(known, " " $0) { print page ": there is no " $0 }' \
        known_names <(grep -oP '\bvarden_\w+' "$1" | sort -u)
    while read -r name; do
        grep -qsE -- "$name([^a-z_-]|$)" ./*.help "$VARDEN_SOURCE"/deploy/{*.sh,slurm/*.sbatch} ||
            echo "$1: there is no flag $name"
    done < <(prose "$1" | grep -oP '`--[^`]*`' | flags_in)
}

# parses WORD...: the command stops at --help, once it has accepted all that comes before. There are
# two, in case a last flag takes one as its value.
parses() {
    local words=()
    while (($#)) && [[ $1 != -- ]]; do
        words+=("$1")
        shift
    done
    "$VARDEN" "${words[@]}" --help --help >/dev/null && { (($# == 0)) || parses server "${@:2}"; }
}

# The words of a line from `varden` to the end of that command.
command_lines() {
    sed -E 's/#.*//; s|deploy/ssh-cluster.sh|varden hosts|; s|build/varden|varden|' |
        grep -oP '(^|[ (])\Kvarden [a-z]+( [^|>&;)]*|$)' || true
}

check_commands() {
    local line words flag
    while read -r line; do
        mapfile -t words < <(xargs printf '%s\n' <<<"$line")
        parses "${words[@]:1}" 2>complaint || echo "$1: $line: $(<complaint)"
    done < <({ fenced sh "$1" && prose "$1" | sed -n 's/^    //p'; } | command_lines)
    # In a sentence the values are placeholders, so only names are checked.
    while read -ra words; do
        [[ -e ${words[1]}.help ]] || echo "$1: there is no command ${words[1]}"
        for flag in $(flags_in <<<"${words[*]}"); do
            grep -qse "^  $flag " "${words[1]}.help" || echo "$1: varden ${words[1]} has no $flag"
        done
    done < <(prose "$1" | grep -oP '`\Kvarden [a-z][^`]*(?=`)' | sort -u)
}

check_page() {
    check_links "$1"
    check_names "$1"
    check_commands "$1"
}

# A section may leave out --tls, and that of train the flags of a server.
check_reference() {
    local command flag sections
    for command in "${commands[@]}"; do
        grep -qx "## varden $command" "$1" || echo "$1: varden $command has no section"
        sections="^## varden ($command|${command/train/server})\$"
        for flag in $(comm -23 <(flags_of "$command" | sort) <(awk -v sections="$sections" \
            '/^## / { inside = $0 ~ sections } inside; END { print "--tls" }' "$1" | flags_in)); do
            echo "$1: varden $command lacks $flag"
        done
    done
}

check_index() {
    comm -23 <(grep -v '^typedef' declarations | grep -oP '\bvarden_\w+(?=\()' | sort -u) \
        <(grep -oP '\bvarden_\w+' "$1" | sort -u) | sed "s|^|$1: it lacks |"
}

check_python() {
    local name
    sed -n '/^__all__/,$s/^    "\(.*\)",$/\1/p' "$VARDEN_SOURCE/api/python/varden/__init__.py" |
        while read -r name; do
            grep -qE "\`(varden\.)?$name\b" "$1" || echo "$1: it lacks $name"
        done
}

# slip NAME: with two letters swapped, or if it is too short for that, with the first one doubled.
slip() {
    if ((${#1} > 3)) && [[ ${1:1:1} != "${1:2:1}" ]]; then
        echo "${1:0:1}${1:2:1}${1:1:1}${1:3}"
    else
        echo "${1:0:1}$1"
    fi
}

check_help() {
    local flag words
    read -ra words <<<"$(sed -n '/^Example:/,$p' "$1.help" | command_lines)"
    if ((${#words[@]} == 0)) || ! parses "${words[@]:1}"; then
        echo "varden $1 --help needs an example that parses"
    fi
    [[ $("$VARDEN" "$(slip "$1")" --help 2>&1) == *"did you mean varden $1?"* ]] ||
        echo "varden $(slip "$1") does not suggest $1"
    for flag in $(flags_of "$1"); do
        [[ $("$VARDEN" "$1" "--$(slip "${flag#--}")" --help --help 2>&1) == *"did you mean $flag?"* ]] ||
            echo "varden $1 --$(slip "${flag#--}") does not suggest $flag"
    done
}

# First, that each kind of mistake is found.
cat >wrong.md <<'END'
## varden ops
[a](absent.md), [b](#absent), [c](#varden-ops), `ps/absent.h`, `varden_absent`, `--absent`
`varden absent`, `varden ops --json`

    varden hosts up hosts.txt -- --threads many
END
[[ $(check_page wrong.md | wc -l) == 8 ]]
[[ $(check_reference wrong.md) == *'server has no section'*'ops lacks --check'* ]]
[[ $(check_index wrong.md) == *'it lacks varden_pull'* ]]
[[ $(check_python wrong.md) == *'it lacks local_cluster'* ]]

{
    for page in "${pages[@]}"; do
        check_page "$page"
        [[ $page == */README.md ]] || grep -qF "(docs/${page##*/})" "${pages[0]}" ||
            echo "README.md does not lead to $page"
    done
    check_reference "$VARDEN_SOURCE/docs/command.md"
    check_index "$VARDEN_SOURCE/docs/c-functions.md"
    check_python "$VARDEN_SOURCE/docs/python.md"
    for command in "${commands[@]}"; do
        check_help "$command"
    done
} | tee mistakes
[[ ! -s mistakes ]]
