#!/bin/bash
# `varden checkpoint` on a checkpoint that stock TensorFlow wrote.
set -euo pipefail

folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cp "$VARDEN_SOURCE"/tests/unit/stock_checkpoint/{checkpoint,m-3.*} "$folder"

prints() {
    diff <(printf '%b\n' "$1") <("$VARDEN" checkpoint "${@:2}")
}

refuses() {
    if "$VARDEN" checkpoint "${@:2}" >/dev/null 2>"$folder/error"; then
        echo "checkpoint ${*:2} succeeded" >&2
        return 1
    fi
    grep -F -- "$1" "$folder/error"
}

listing='step\tint64\t[]\ntable\tint16\t[100,2]\t2 slices\nweights\tfloat\t[2,2]\nwords\tstring\t[3]'
for path in "$folder/m-3" "$folder/m-3.index" "$folder"; do
    prints "$listing" ls "$path"
done
prints '0.1 -2\n3e+10 4' cat "$folder" weights
prints 'step\tint64\t[]\n-3\nwords\tstring\t[3]\n"ab" "" "\\"\\xff"' cat "$folder" step words

mkdir "$folder/state"
printf 'model_checkpoint_path: "%s/m\\0553"\n' "$folder" >"$folder/state/checkpoint"
prints '-3' cat "$folder/state" step
echo 'model_checkpoint_path: "m-3' >"$folder/state/checkpoint"
refuses 'state/checkpoint is damaged' ls "$folder/state"

mkdir "$folder/plain"
refuses 'plain holds no checkpoint' ls "$folder/plain"
cp "$folder"/m-3.* "$folder/plain"
prints '-3' cat "$folder/plain" step
cp "$folder/m-3.index" "$folder/plain/m-4.index"
refuses 'plain holds 2 checkpoints' ls "$folder/plain"

refuses 'Key bias not found' cat "$folder" bias
refuses 'm-4.index' ls "$folder/m-4"
refuses 'neither ls nor cat' show "$folder"
truncate -s -1 "$folder/m-3.data-00001-of-00002"
refuses 'm-3.data-00001-of-00002 is damaged' cat "$folder"
