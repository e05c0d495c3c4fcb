#!/usr/bin/env bash
# The C examples train on a cluster, as their opening comments say to run them.
set -euo pipefail

example=$(dirname "$VARDEN")/examples/fit_line
folder=$(mktemp -d)
cluster() { "$VARDEN_SOURCE/deploy/local-cluster.sh" "$@" --dir "$folder"; }
trap 'cluster down; rm -rf "$folder"' EXIT

mapfile -t targets < <(cluster up --ps 2 --workers 2 | awk '/job:worker/ { print $2 }')
"$example" "${targets[0]}" 0 2 >"$folder/0.out" &
first=$!
"$example" "${targets[1]}" 1 2 >"$folder/1.out"
wait "$first"
for worker in 0 1; do
    diff "$folder/$worker.out" - <<<'y = 3.000 x + 2.000'
done

# Both count their steps in global_step.
cluster down
mapfile -t targets < <(cluster up --ps 2 --workers 1 | awk '/grpc:/ { print $2 }')
example=$(dirname "$VARDEN")/examples/pull_push
"$example" "${targets[0]}" 0 2 >"$folder/0.out" &
first=$!
"$example" "${targets[1]}" 1 2 >"$folder/1.out"
wait "$first"
for replica in 0 1; do
    diff "$folder/$replica.out" - <<<'scores: 1.000 2.000 3.000 4.000'
done
