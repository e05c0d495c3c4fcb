#!/usr/bin/env bash
# Three hosts, each with its own address, folders and sshd, train to the digest of loopback, and are
# left clean by every ending. Needs root. Keys and settings are made here, in a temporary folder.
# shellcheck source=tests/hosts/namespaces.sh
source "$(dirname "${BASH_SOURCE[0]}")/namespaces.sh"
need_programs "Debian's openssh-server and openssh-client" sshd ssh ssh-keygen
make_hosts 3
cd "$scratch"
export XDG_STATE_HOME=$scratch/state VARDEN=$varden VARDEN_SSH="ssh -F '$scratch/ssh_config'"
unset VARDEN_TLS TF_CONFIG

start_sshd() {
    mkdir "home$1"
    cat >"sshd_config$1" <<EOF
ListenAddress $(address_of "$1")
HostKey $scratch/host_key
AuthorizedKeysFile $scratch/user_key.pub
PidFile none
StrictModes no
UsePAM no
PermitUserRC no
PasswordAuthentication no
SetEnv HOME=$scratch/home$1
EOF
    # sshd insists on /run/sshd, so it gets a /run of its own.
    # shellcheck disable=SC2016
    start_on "$1" sh -c 'mount -t tmpfs none /run && mkdir /run/sshd && exec "$@"' sh \
        "$(command -v sshd)" -D -f "$scratch/sshd_config$1" -E "$scratch/sshd$1.log"
    printf 'Host node%s\n  HostName %s\n' "$1" "$(address_of "$1")" >>ssh_config
    await 20 grep -qs listening "sshd$1.log"
}

ssh-keygen -q -t ed25519 -N '' -f host_key
ssh-keygen -q -t ed25519 -N '' -f user_key
echo "* $(<host_key.pub)" >known_hosts
printf '%s\n' "IdentityFile $scratch/user_key" "IdentitiesOnly yes" "IdentityAgent none" \
    "UserKnownHostsFile $scratch/known_hosts" >ssh_config
for host in 1 2 3; do start_sshd "$host"; done

# shellcheck disable=SC2016 # No shell may expand these.
awkward='a b;$(touch expanded) `touch expanded` \ * !x'
program="$scratch/$awkward it's/varden"
mkdir "${program%/*}"
ln -s "$varden" "$program"
cat >hosts <<EOF
node1 ps            dir=$scratch/work1
node2 ps worker     dir="$scratch/work2/$awkward" varden="$program"
root@node3 worker=2 dir=$scratch/work3
EOF
recipe=(--seed 1 --batch 16 --steps 300 --replicas 3 --json)
train=("$varden" train --hosts hosts "${recipe[@]}")
cluster() {
    on hub "$root/deploy/ssh-cluster.sh" "$@"
}

expect_clean() {
    no_varden_runs || die "these still run: $(varden_pids)"
    [[ -z $(find home? -name '*.pem' -o -name '*.pid') ]] || die "files are left: $(find home?)"
}

is_clean() {
    (expect_clean 2>/dev/null)
}

# start_training FLAG...: sets `launcher`, once the steps have begun.
start_training() {
    : >log
    start_on hub "${train[@]}" "$@" >result 2>log
    launcher=$!
    await 120 grep -q '^step ' log
}

digest=$(on hub "$varden" train --ps 1 --workers 1 "${recipe[@]}" 2>log | final_digests)

on hub "${train[@]}" --state-dir "$awkward" >result 2>log || die "$(<log)"
expect_digest result "$digest"
expect_text log "node1: [master-0] "
[[ -d work1/$awkward/ps-0 && -d work2/$awkward/$awkward/ps-1 ]] || die "no state: $(find work?)"
[[ -z $(find . -name expanded) ]] || die "a shell expanded an argument"
expect_clean
pass "three hosts give the digest of loopback, $digest, and awkward names stay text"

start_training --state-dir kills --snapshot-steps 20
kill -KILL "$(<work1/kills/ps-0.pid)"
await 60 grep -q 'restart 1 ' log
kill -KILL "$(cat home3/.local/state/varden/tasks/*/agent.pid)"
wait "$launcher" || die "$(<log)"
expect_digest result "$digest"
expect_text result '"restarts": 2'
expect_clean
pass "so they do after losing a ps, and a whole host"

start_training --state-dir cut --snapshot-steps 20 --out model
on hub ip link set host2 down
await 60 grep -q 'node2 gave no sign of life' log
on hub ip link set host2 up
wait "$launcher" || die "$(<log)"
expect_digest result "$digest"
[[ -f work2/$awkward/model/model.json ]] || die "the first worker's host has no model"
await 60 is_clean
pass "and after a host was cut off; --out needs no shared disk"

start_training --steps 100000000
kill -TERM "$launcher"
wait "$launcher" 2>/dev/null || true
expect_clean
start_training --steps 100000000
kill -KILL "$launcher"
wait "$launcher" 2>/dev/null || true
await 30 is_clean
start_training --steps 100000000 --state-dir dies --max-restarts 0
kill -STOP "$(<work1/dies/ps-0.pid)"
kill -KILL "$(<work3/dies/worker-2.pid)"
if wait "$launcher"; then die "a run with a dead worker succeeded"; fi
expect_text log "root@node3: /job:worker/replica:0/task:2 was killed by signal 9"
expect_clean
pass "a stopped or killed launcher, or a dead task, leaves nothing running"

printf '#!/bin/sh\necho varden 0.0.1\n' >old_varden
chmod +x old_varden
printf 'node1 dir=%s\nnode2 varden=%s\n' "$scratch/work1" "$scratch/old_varden" >other
refused "node2 has varden 0.0.1" on hub "$varden" train --hosts other
printf 'node1 dir=%s\nnode2 varden=%s\n' "$scratch/work1" "$scratch/absent" >other
refused "node2 has no varden" cluster up other
printf 'node1 dir=%s\nnode2 ssh-port=23\n' "$scratch/work1" >other
refused "the ssh to node2 failed" cluster up other
await 30 is_clean
pass "a host with another version, no varden or no sshd is named"

cluster up hosts --dir up >targets 2>log || die "$(<log)"
target=$(awk 'NR == 1 { print $2 }' targets)
on hub "$varden" check --tls up/tls "$target" >/dev/null
refused TLS on hub "$varden" check "$target"
refused "up already" cluster up hosts --dir up
cluster status hosts --dir up >states
[[ $(grep -c ' running on ' states) == 5 ]] || die "$(<states)"
cluster logs hosts --dir up >log
expect_text log "root@node3: [worker-2] varden /job:worker/replica:0/task:2: listening on"
kill -KILL "$(awk 'NR == 1 { print $NF }' states)"
refused "stopped on node1" cluster status hosts --dir up
cluster down hosts --dir up 2>log
expect_clean
pass "ssh-cluster.sh starts, shows and stops a cluster that only lets in its own clients"

printf 'node%s ps port=2222 dir=%s\n' 1 "$scratch/work1" 2 "$scratch/work2" >other
start_on 2 "$varden" server --listen "$(address_of 2):2222" --insecure 2>log
squatter=$!
await 30 grep -q listening log
refused "already in use" cluster up other
kill "$squatter"
wait "$squatter"
expect_clean
pass "a server that cannot start takes the others down with it"
