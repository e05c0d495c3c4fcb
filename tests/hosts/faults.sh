#!/usr/bin/env bash
# Trains on five hosts while their network fails. Each run must end in the digest of a run on
# loopback or, if the network never heals, in an error that names a task. It takes some minutes.
#
# Usage: tests/hosts/faults.sh [partition|stray_worker|one_way|loss|slow_link|for_good]...
# shellcheck source=tests/hosts/namespaces.sh
source "$(dirname "${BASH_SOURCE[0]}")/namespaces.sh"

need_programs "Debian's nftables and iproute2" nft tc
[[ -d /usr/share/datasets/fashion-mnist ]] || skip "Debian's dataset-fashion-mnist is missing"
make_hosts 5
on hub nft add table inet probe || skip "this kernel has no nftables"

# By host.
tasks=("" "master 0" "ps 0" "ps 1" "worker 0" "worker 1")
servers=(1 2 3) workers=(4 5) pids=()
outage=12 longest_run=400
recipe=(--model mlp --mode sync --replicas 4 --seed 1 --batch 32 --threads 1 --json)

cat >"$scratch/cluster.json" <<EOF
{"master": ["$(address_of 1):2222"],
 "ps": ["$(address_of 2):2222", "$(address_of 3):2222"],
 "worker": ["$(address_of 4):2222", "$(address_of 5):2222"]}
EOF

# loopback_digest STEPS
loopback_digest() {
    [[ -s $scratch/loopback-$1 ]] || on hub "$varden" train "${recipe[@]}" --steps "$1" --ps 1 \
        --workers 1 2>/dev/null >"$scratch/loopback-$1"
    final_digests <"$scratch/loopback-$1"
}

# start_job STEPS FLAG...: returns once training is under way.
start_job() {
    local host job task
    digest=$(loopback_digest "$1")
    run=$(mktemp -d -p "$scratch")
    for host in "${servers[@]}" "${workers[@]}"; do
        read -r job task <<<"${tasks[host]}"
        start_on "$host" timeout "$longest_run" "$varden" train "${recipe[@]}" --steps "$@" \
            --cluster "$scratch/cluster.json" --job "$job" --task "$task" --insecure \
            --state-dir "$run/state-$host" --snapshot-steps 50 --exit-when-done \
            >"$run/$host.json" 2>"$run/$host.log"
        pids[host]=$!
    done
    await 120 grep -qs '^step' "$run/4.log" "$run/5.log"
}

# drop HOST MATCH: of the packets that come to it from other hosts.
drop() {
    on "$1" nft -f - <<EOF
table inet faults {
    chain input { type filter hook input priority 0; iif eth0 $2 counter drop; }
}
EOF
}

isolate() {
    local host
    drop "$1" ""
    for host in "${servers[@]}" "${workers[@]}"; do drop "$host" "ip saddr $(address_of "$1")"; done
}

# Fails unless the fault has cost some packets.
heal() {
    local host
    for host in "${servers[@]}" "${workers[@]}"; do
        on "$host" nft list ruleset
        on "$host" nft flush ruleset
    done >"$run/rules"
    grep -q 'counter packets [1-9]' "$run/rules" || die "no packet was dropped"
}

logs() {
    tail -n 20 "$run"/*.log
}

# expect_exit STATUS HOST...
expect_exit() {
    local host status
    for host in "${@:2}"; do
        status=0
        wait "${pids[host]}" || status=$?
        ((status == $1)) || die "${tasks[host]} ended with $status (124 is a hang): $(logs)"
    done
}

expect_same_model() {
    expect_exit 0 "${workers[@]}" "${servers[@]}"
    expect_digest "$run/4.json" "$digest"
    expect_digest "$run/5.json" "$digest"
}

is_alarmed() {
    grep -qE 'is down|has not answered|timed out' "$run"/*.log
}

ride_out() {
    sleep "$outage"
    is_alarmed || die "nobody noticed an outage of $outage s: $(logs)"
    heal
    expect_same_model
}

partition() {
    start_job 300
    isolate 3
    ride_out
}

stray_worker() {
    start_job 300
    isolate 5
    ride_out
}

one_way() {
    start_job 300
    drop 4 "ip saddr $(address_of 2)"
    ride_out
}

loss() {
    local host
    start_job 60
    for host in "${servers[@]}" "${workers[@]}"; do drop "$host" "numgen random mod 100 < 5"; done
    expect_same_model
    heal
}

# A worker's gradients take several peer timeouts to leave, and nobody may be given up.
slow_link() {
    on 4 tc qdisc add dev eth0 root tbf rate 4mbit burst 16k latency 100ms
    on 5 tc qdisc add dev eth0 root tbf rate 4mbit burst 16k latency 100ms
    start_job 3 --peer-timeout 2
    expect_same_model
    if is_alarmed; then die "a slow peer was given up: $(logs)"; fi
    on 4 tc qdisc delete dev eth0 root
    on 5 tc qdisc delete dev eth0 root
}

for_good() {
    start_job 300 --patience 10 --peer-timeout 2
    isolate 3
    expect_exit 1 "${workers[@]}"
    for host in "${workers[@]}"; do
        tail -n 1 "$run/$host.log" >"$run/last"
        expect_text "$run/last" "/job:ps/replica:0/task:1 at $(address_of 3):2222"
    done
    await 120 grep -q 'which has vanished' "$run/3.log"
    heal
    on hub "$varden" stop "$(address_of 1):2222" >/dev/null
    expect_exit 0 "${servers[@]}"
}

faults=(partition stray_worker one_way loss slow_link for_good)
(($#)) || set -- "${faults[@]}"
for fault in "$@"; do
    [[ " ${faults[*]} " == *" $fault "* ]] || die "the faults are: ${faults[*]}"
    began=$SECONDS
    "$fault"
    pass "$fault, in $((SECONDS - began)) s"
done
