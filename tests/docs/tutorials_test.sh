#!/usr/bin/env bash
# The manual's commands run and print what it says, and its C compiles.
set -euo pipefail
# shellcheck source=tests/docs/pages.sh
source "$VARDEN_SOURCE/tests/docs/pages.sh"

here=$VARDEN_SOURCE/tests/docs
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

# First, that a wrong page fails, and why.
printf '%s\n' '```sh' false true '```' >failing.md
printf '%s\n' '```sh' 'echo 2; echo 1' '```' '```output' 1 2 '```' >untrue.md
[[ $("$here/run_page.sh" failing.md || echo FAILED) == *'a command failed'*FAILED ]]
[[ $("$here/run_page.sh" untrue.md || echo FAILED) == *'did not print: 2'*FAILED ]]

# Each block is the body of a function, unless it defines functions itself.
fragments() {
    awk '$0 == "```c" { line = FNR + 1; getline; wrapped = $1 != "static"; inside = 1
            if (wrapped) print "static void fragment_" NR "(void) {"
            print "#line " line " \"" FILENAME "\"" }
        /^```/ { if (inside && wrapped) print "}"; inside = 0 }
        inside' "${pages[@]}"
}
fragments >fragments.c
check=(cc -std=c11 -fsyntax-only -Wall -Werror -Wno-unused)
"${check[@]}" -I"$VARDEN_SOURCE/api" -include "$here/fragments.h" fragments.c
save_files "$VARDEN_SOURCE/docs/architecture.md"
"${check[@]}" -D_GNU_SOURCE -I"$VARDEN_SOURCE" -I"$(dirname "$VARDEN")/generated" halve.c

for page in "${pages[@]}"; do
    if [[ -n $(fenced sh "$page") ]] && ! grep -q '^```python .' "$page"; then
        echo "Running $page"
        "$here/run_page.sh" "$page"
    fi
done
