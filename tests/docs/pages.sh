# shellcheck shell=bash
# Sourced by the tests of the manual: reads its pages. docs/testing.md says what each fence means.

# shellcheck disable=SC2034 # The scripts that source this one use it.
pages=("$VARDEN_SOURCE/README.md" "$VARDEN_SOURCE"/docs/*.md)

# fenced LABEL PAGE: the lines of the blocks whose opening fence has exactly that label.
fenced() {
    awk -v fence="\`\`\`$1" '/^```/ { inside = $0 == fence; next } inside' "$2"
}

# save_files PAGE: writes each block with a label like "c first.c" to that file.
save_files() {
    awk '/^```/ { file = $2; next } file { print >file }' "$1"
}

# prose PAGE: what is outside the fences.
prose() {
    awk '/^```/ { inside = !inside; next } !inside' "$1"
}
