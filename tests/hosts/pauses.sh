#!/usr/bin/env bash
# The launcher leaves alone a task that thaws soon, and a whole run that was stopped as by Ctrl-Z.
# shellcheck source=tests/hosts/checks.sh
source "$(dirname "${BASH_SOURCE[0]}")/checks.sh"
cd "$scratch"
recipe=(--seed 1 --batch 16 --steps 600 --json)
digest=$("$varden" train "${recipe[@]}" 2>log | final_digests)

set -m # A process group of its own.
"$varden" train "${recipe[@]}" --state-dir state >result 2>paused.log &
launcher=$!
set +m
end_run() {
    kill -KILL "$launcher" 2>/dev/null
}
on_exit end_run

# pause SIGNAL SECONDS PID
pause() {
    kill "-$1" -- "$3"
    sleep "$2"
    kill -CONT -- "$3"
}

await 120 grep -q '^step ' paused.log
pause STOP 2 "$(<state/ps-0.pid)"
pause TSTP 12 "-$launcher"
pause STOP 8 "$launcher"
wait "$launcher" || die "$(<paused.log)"
clean_ups=()
expect_text result '"restarts": 0'
expect_digest result "$digest"
pass "no task was restarted, and the digest is the same"
