#!/usr/bin/env bash
# Keeps a cluster running on this machine, for other programs to use.
set -euo pipefail
shopt -s nullglob
# shellcheck source=deploy/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"

folder=${VARDEN_CLUSTER_DIR:-${XDG_STATE_HOME:-$HOME/.local/state}/varden/local-cluster}
ps=2 workers=2 seed=0 first_port='' follow=false server_flags=()

usage() {
    cat <<EOF
Usage: deploy/local-cluster.sh up|status|logs|down [FLAGS]

  up       Start a cluster and print its targets
             --ps N, --workers M   How many of each (default $ps and $workers)
             --seed N|random       Decides initial values (default $seed)
             --port N              The first of consecutive ports (default: free ones)
             -- FLAGS              More flags for each \`varden server\`
  status   Print each task's target and state; fails unless all are running
  logs     Print the tasks' logs; with --follow, keep doing so
  down     Stop the cluster

  --dir FOLDER   Holds cluster.json, logs and process ids (default $folder)

VARDEN names the program (default $varden).
EOF
}

# need_number FLAG VALUE LEAST MOST
need_number() {
    if [[ ! $2 =~ ^(0|[1-9][0-9]{0,5})$ ]] || (($2 < $3 || $2 > $4)); then
        die "$1 takes a whole number from $3 to $4, not '$2'"
    fi
}

parse_flags() {
    while (($#)); do
        case $1 in
        --help | -h) usage && exit ;;
        --) server_flags=("${@:2}") && return ;;
        --follow | -f) follow=true && shift && continue ;;
        --*=*) set -- "${1%%=*}" "${1#*=}" "${@:2}" ;;
        esac
        case $1 in
        --ps) ps=${2:-} && need_number "$1" "$ps" 0 256 ;;
        --workers) workers=${2:-} && need_number "$1" "$workers" 0 256 ;;
        --port) first_port=${2:-} && need_number "$1" "$first_port" 1 65535 ;;
        --seed) seed=${2:-} ;;
        --dir) folder=${2:-} ;;
        *) die "unknown argument '$1' (see --help)" ;;
        esac
        [[ -n ${2:-} ]] || die "$1 needs a value"
        shift 2
    done
}

# The file "tasks" has a line for each: JOB INDEX ADDRESS PID.
tasks() {
    [[ ! -f $folder/tasks ]] || cat "$folder/tasks"
}

# A process id may have been reused, so the command line must name this cluster too.
is_running() {
    grep -qszxF -- "$folder/cluster.json" "/proc/$1/cmdline"
}

running_pids() {
    local pid
    while read -r _ _ _ pid; do
        if is_running "$pid"; then echo "$pid"; fi
    done < <(tasks)
}

stop_tasks() {
    local signal pids tick
    for signal in TERM KILL; do
        mapfile -t pids < <(running_pids)
        ((${#pids[@]} == 0)) || kill -s "$signal" "${pids[@]}" 2>/dev/null || true
        for ((tick = 0; tick < 500; tick++)); do
            [[ -n $(running_pids) ]] || break
            sleep 0.02
        done
    done
    rm -f "$folder/tasks"
}

# json_job NAME FIRST_PORT COUNT
json_job() {
    local port list=''
    for ((port = $2; port < $2 + $3; port++)); do
        list+="${list:+, }\"127.0.0.1:$port\""
    done
    printf '"%s": [%s]' "$1" "$list"
}

# start_job NAME FIRST_PORT COUNT
start_job() {
    local index
    for ((index = 0; index < $3; index++)); do
        : >"$folder/$1-$index.log"
        setsid "$varden" server --cluster "$folder/cluster.json" --job "$1" --task "$index" \
            --seed "$seed" "${server_flags[@]}" </dev/null >>"$folder/$1-$index.log" 2>&1 9>&- &
        echo "$1 $index 127.0.0.1:$(($2 + index)) $!" >>"$folder/tasks"
    done
}

# Sets `failure` to the log of the first task that does not come to listen.
start_tasks() {
    local job index pid deadline=$((SECONDS + 60))
    rm -f "$folder"/tasks "$folder"/{ps,worker}-*.log
    printf '{%s, %s}\n' "$(json_job worker "$1" "$workers")" \
        "$(json_job ps $(($1 + workers)) "$ps")" >"$folder/cluster.json"
    start_job worker "$1" "$workers"
    start_job ps $(($1 + workers)) "$ps"
    failure=''
    while read -r job index _ pid; do
        until grep -q 'listening on' "$folder/$job-$index.log"; do
            if ! kill -0 "$pid" 2>/dev/null || ((SECONDS > deadline)); then
                failure="/job:$job/task:$index did not start: $(<"$folder/$job-$index.log")"
                return
            fi
            sleep 0.01
        done
    done <"$folder/tasks"
}

command_up() {
    local attempt job index address
    [[ -x $varden ]] || die "there is no $varden: build it with deploy/quickstart.sh, or set VARDEN"
    [[ -z $(running_pids) ]] || die "a cluster is running already: stop it with 'down', or use --dir"
    ((ps + workers > 0)) || die "a cluster needs at least one task"
    [[ $seed != random ]] || seed=$((RANDOM << 30 | RANDOM << 15 | RANDOM))
    trap stop_tasks EXIT
    # These ports lie below those that the kernel hands out, so a clash is rare, and worth a retry.
    for ((attempt = 1; ; attempt++)); do
        start_tasks "${first_port:-$((20000 + RANDOM % 12000))}"
        [[ -n $failure ]] || break
        [[ -z $first_port && $failure == *"already in use"* && $attempt -lt 5 ]] || die "$failure"
        stop_tasks
    done
    trap - EXIT
    while read -r job index address _; do
        printf '%-22s grpc://%s\n' "/job:$job/task:$index" "$address"
    done <"$folder/tasks"
    say "The cluster is described in $folder/cluster.json."
}

command_status() {
    local job index address pid state result=0
    [[ -n $(tasks) ]] || die "no cluster is running"
    while read -r job index address pid; do
        state="running, pid $pid"
        is_running "$pid" || state=stopped result=1
        printf '%-22s grpc://%s  %s\n' "/job:$job/task:$index" "$address" "$state"
    done <"$folder/tasks"
    return "$result"
}

command_logs() {
    local logs=("$folder"/{worker,ps}-*.log)
    ((${#logs[@]})) || die "there are no logs in $folder"
    if $follow; then exec tail -q -n +1 -f "${logs[@]}"; fi
    cat "${logs[@]}"
}

command_down() {
    if [[ -n $(running_pids) ]]; then say "Stopping the cluster."; else say "No cluster is running."; fi
    stop_tasks
}

case ${1:-} in
up | status | logs | down) parse_flags "${@:2}" ;;
--help | -h | help) usage && exit ;;
*) usage >&2 && exit 2 ;;
esac
folder=$(realpath -m -- "$folder")
if [[ $1 == up || $1 == down ]]; then
    mkdir -p "$folder"
    exec 9<"$folder"
    flock 9
fi
"command_$1"
