#!/usr/bin/env bash
# deploy/local-cluster.sh, from up to down.
set -euo pipefail

scratch=$(mktemp -d)
export VARDEN_CLUSTER_DIR="$scratch/with space"
cluster() {
    "$VARDEN_SOURCE/deploy/local-cluster.sh" "$@"
}
trap 'cluster down; rm -rf "$scratch"' EXIT

# expect STATUS PATTERN COMMAND...: leaves all that it printed in `output`.
expect() {
    local status=0
    output=$("${@:3}" 2>&1) || status=$?
    if ((status != $1)) || [[ ! $output =~ $2 ]]; then
        printf '%s\nwanted status %d and /%s/, got %d and:\n%s\n' "${*:3}" "$1" "$2" "$status" "$output"
        exit 1
    fi
}

expect 1 'no cluster is running' cluster status
expect 1 "takes a whole number from 0 to 256, not 'two'" cluster up --ps two
expect 1 "unknown argument '--worker'" cluster up --worker 1
expect 1 'did not start.*--threads takes' cluster up -- --threads 0
expect 1 'no cluster is running' cluster status

expect 0 '/job:worker/task:2 +(grpc://127.0.0.1:([0-9]+))' cluster up --ps=1 --workers 3 --seed random
target=${BASH_REMATCH[1]} port=${BASH_REMATCH[2]}
expect 0 'Every task answers' "$VARDEN" check "$target"
expect 1 'running already' cluster up
expect 1 "Cannot listen on 127.0.0.1:$port" cluster up --dir "$scratch/other" --port "$port" --ps 0 --workers 1

expect 0 'listening on' cluster logs
expect 0 '^ +4 with seed [0-9]+$' uniq -c <(grep -o 'with seed.*' <<<"$output")

expect 0 '/job:ps/task:0 +grpc://[^ ]+ +running, pid ([0-9]+)' cluster status
ps_pid=${BASH_REMATCH[1]}
mapfile -t pids < <(grep -oE '[0-9]+$' <<<"$output")
((${#pids[@]} == 4))
kill -KILL "$ps_pid"
while grep -qs . "/proc/$ps_pid/cmdline"; do sleep 0.01; done
expect 1 '/job:ps/task:0 +grpc://[^ ]+ +stopped' cluster status

expect 0 'Stopping' cluster down
for pid in "${pids[@]}"; do
    expect 1 '' grep -q varden <(cat "/proc/$pid/cmdline" 2>/dev/null)
done
expect 0 'No cluster is running' cluster down

# Under a sanitizer, this is where a task's findings would be.
expect 0 'listening on' cluster logs
expect 1 '' grep -E 'Sanitizer|runtime error' <<<"$output"
