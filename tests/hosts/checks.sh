# shellcheck shell=bash
# Sourced by the checks in this folder. They exit with 0 if they pass, and 77 if they cannot run.
set -euo pipefail
# shellcheck source=deploy/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../deploy/setup.sh"

varden=$(realpath -m "${VARDEN:-$root/build/varden}")
[[ -x $varden ]] || die "there is no $varden: build it, or set VARDEN"
PATH=$PATH:/usr/sbin:/sbin

scratch=$(mktemp -d)
clean_ups=()

# on_exit FUNCTION: runs it when the script ends, before those that were registered earlier.
on_exit() {
    clean_ups=("$1" "${clean_ups[@]}")
}

clean_up() {
    local step
    for step in "${clean_ups[@]}"; do "$step" || true; done
    rm -rf "$scratch"
}
trap clean_up EXIT

skip() {
    say "SKIPPED: $*"
    exit 77
}

pass() {
    say "ok: $*"
}

# need_programs WHERE_FROM PROGRAM...
need_programs() {
    local program
    for program in "${@:2}"; do
        command -v "$program" >/dev/null || skip "there is no $program ($1)"
    done
}

# await SECONDS COMMAND...: until it succeeds.
await() {
    local deadline=$((SECONDS + $1))
    until "${@:2}"; do
        ((SECONDS < deadline)) || die "gave up waiting for: ${*:2}"
        sleep 0.1
    done
}

# expect_text FILE TEXT
expect_text() {
    grep -qF -- "$2" "$1" || die "expected '$2' in: $(<"$1")"
}

# refused TEXT COMMAND...: it must fail, and say so.
refused() {
    if "${@:2}" >"$scratch/refusal" 2>&1; then die "this should have failed: ${*:2}"; fi
    expect_text "$scratch/refusal" "$1"
}

# final_digests <JSON_LINES: each different one.
final_digests() {
    sed -n 's/.*"final_digest": "\([0-9a-f]*\)".*/\1/p' | sort -u
}

# expect_digest FILE DIGEST: the file has results, and all have that digest.
expect_digest() {
    [[ -n $2 && $(final_digests <"$1") == "$2" ]] || die "expected the digest $2 in: $(<"$1")"
}
