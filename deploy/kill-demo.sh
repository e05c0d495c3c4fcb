#!/usr/bin/env bash
# Kills and freezes the tasks of sync training at random, and checks that the model is the same.
set -euo pipefail
shopt -s nullglob
# shellcheck source=deploy/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"

schedules=5 first=1 train_flags=(--steps 200)

usage() {
    cat <<EOF
Usage: deploy/kill-demo.sh [--schedules N] [--first SEED] [-- FLAGS]

Trains 4 replicas on 1, 2, 3 and 4 workers, and then under N seeded schedules (default $schedules).
A schedule kills, pauses or freezes up to 4 tasks: during start-up and initialization, during a
snapshot, or at any moment. It fails unless every run ends with the same final digest.

FLAGS replace '${train_flags[*]}' for \`varden train\`. VARDEN names the program (default $varden).
EOF
}

while (($#)); do
    case $1 in
    --schedules | --first)
        [[ ${2-} =~ ^(0|[1-9][0-9]*)$ ]] || die "$1 takes a whole number"
        if [[ $1 == --first ]]; then first=$2; else schedules=$2; fi
        shift 2
        ;;
    --) shift && train_flags=("$@") && break ;;
    --help | -h) usage && exit ;;
    *) die "unknown argument '$1' (see --help)" ;;
    esac
done
[[ -x $varden ]] || die "there is no $varden: run deploy/quickstart.sh, or set VARDEN"

scratch=$(mktemp -d)
launcher=''
trap '[[ -z $launcher ]] || kill "$launcher" 2>/dev/null; wait; rm -rf "$scratch"' EXIT
mkfifo "$scratch/silence"
exec {silence}<>"$scratch/silence"

# pause MILLISECONDS, without starting a process.
pause() {
    local seconds
    printf -v seconds '%d.%03d' $(($1 / 1000)) $(($1 % 1000))
    read -r -t "$seconds" -u "$silence" || true
}

milliseconds() {
    echo $((${EPOCHREALTIME/[.,]/} / 1000))
}

is_running() {
    kill -0 "$launcher" 2>/dev/null
}

has_trained() {
    [[ $(<"$scratch/log") == *'step '[0-9]*/* ]]
}

is_snapshotting() {
    local drafts=("$scratch"/state/ps-*/*.temp*)
    ((${#drafts[@]}))
}

# await COMMAND: until it succeeds, or the run ends.
await() {
    until "$1" || ! is_running; do pause 1; done
}

# start WORKERS
start() {
    rm -rf "$scratch/state"
    : >"$scratch/log"
    timeout 300 "$varden" train --mode sync --replicas 4 --ps 2 --workers "$1" --seed 1 --json \
        --state-dir "$scratch/state" --snapshot-seconds 0.2 --peer-timeout 3 "${train_flags[@]}" \
        >"$scratch/result" 2>>"$scratch/log" &
    launcher=$!
}

# value KEY: from the latest result.
value() {
    sed -n "s/.*\"$1\": \"\{0,1\}\([0-9a-f]*\).*/\1/p" "$scratch/result"
}

# finish LABEL: prints the run's digest, and fails unless it is the first run's.
finish() {
    local status=0 digest
    wait "$launcher" || status=$?
    launcher=''
    digest=$(value final_digest)
    echo "${digest:-no result}  $1"
    [[ $status == 0 && $digest == "${wanted:=$digest}" ]] && return
    cat "$scratch/log" >&2
    return 1
}

declare -A faults=([kill]=0 [pause]=0 [freeze]=0) moments=([start]=0 [snapshot]=0 [training]=0)

# strike TASK FAULT PAUSE_MILLISECONDS. A frozen task stays so until the launcher replaces it.
strike() {
    local pid moment=start
    read -r pid 2>/dev/null <"$scratch/state/$1.pid" || return 0
    if is_snapshotting; then moment=snapshot; elif has_trained; then moment=training; fi
    kill "-$([[ $2 == kill ]] && echo KILL || echo STOP)" "$pid" 2>/dev/null || return 0
    story+="; $2 $1 ($moment)"
    ((++faults[$2], ++moments[$moment]))
    if [[ $2 == pause ]]; then
        pause "$3"
        kill -CONT "$pid" 2>/dev/null || true
    fi
}

# play SEED HASTE: if the run ends before any fault, it is played again in more haste.
play() {
    RANDOM=$1
    local workers=$((RANDOM % 4 + 1)) count=$((RANDOM % 4 + 1)) i
    local kinds=(kill kill kill kill kill pause pause freeze)
    story="schedule $1: $workers workers"
    start "$workers"
    for ((i = 0; i < count; i++)); do
        local tasks=(master-0 ps-0 ps-1 "worker-$((RANDOM % workers))")
        local task=${tasks[RANDOM % 4]} kind=${kinds[RANDOM % 8]} when=$((RANDOM % 3)) luck=$RANDOM
        if ((i == 0 && (when == 0 || $2 > 4))); then
            # Initialization ends the start-up, so the later moments are the likelier.
            pause $(((start_ms - start_ms * (luck % 100) ** 2 / 10000) / $2))
        elif ((when == 1)); then
            await is_snapshotting
        else
            await has_trained
            pause $((luck % (training_ms / count / $2 + 1)))
        fi
        strike "$task" "$kind" $((luck % 1500))
    done
    if [[ $story != *';'* ]] && (($2 < 64)); then
        finish '' >/dev/null && play "$1" $(($2 * 2))
    else
        finish "$story"
    fi
}

for workers in 1 2 3 4; do
    began=$(milliseconds)
    start "$workers"
    await has_trained
    ((workers != 2)) || start_ms=$(($(milliseconds) - began))
    finish "$workers workers, undisturbed" || die "the run failed, or its model differs"
    ((workers != 2)) || training_ms=$(($(milliseconds) - began - start_ms))
done

same=0 restarts=0
for ((seed = first; seed < first + schedules; seed++)); do
    if play "$seed" 1; then ((++same, restarts += $(value restarts), 1)); fi
done
echo "$same of $schedules schedules gave the same model, after $restarts restarts."
echo "Kills: ${faults[kill]}, pauses: ${faults[pause]}, freezes: ${faults[freeze]}." \
    "Before the first step: ${moments[start]}, in a snapshot: ${moments[snapshot]}," \
    "at other moments: ${moments[training]}."
((same == schedules))
