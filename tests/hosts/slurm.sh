#!/usr/bin/env bash
# A job under a real Slurm, on three nodes, gives the digest of loopback and ends by itself. Needs
# root. The daemons run in namespaces that this makes, with their settings in a temporary folder.
# shellcheck source=tests/hosts/namespaces.sh
source "$(dirname "${BASH_SOURCE[0]}")/namespaces.sh"
need_programs "Debian's slurmctld, slurmd, slurm-client and munge" slurmctld slurmd sbatch munged
make_hosts 3
cd "$scratch"
export SLURM_CONF=$scratch/slurm.conf VARDEN=$varden
unset VARDEN_TLS TF_CONFIG

# named HOST NAME COMMAND...: starts it with that host name. As on Debian, the name leads to loopback
# on the host itself.
named() {
    # shellcheck disable=SC2016
    start_on "$1" unshare --uts sh -c \
        'hostname "$1" && mount --bind "hosts-$1" /etc/hosts && shift && exec "$@"' sh "${@:2}"
}

names=([1]=node08 [2]=node09 [3]=node10)
for own in head "${names[@]}"; do
    {
        echo "127.0.0.1 localhost"
        echo "$(address_of hub) head"
        for host in 1 2 3; do echo "$(address_of "$host") ${names[host]}"; done
    } | sed "/ node/s/.* $own\$/127.0.1.1 $own/" >"hosts-$own"
done

cat >slurm.conf <<EOF
ClusterName=test
SlurmctldHost=head($(address_of hub))
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket=$scratch/munge.socket
StateSaveLocation=$scratch/controller
SlurmdSpoolDir=$scratch/spool-%n
SlurmctldPidFile=$scratch/slurmctld.pid
SlurmdPidFile=$scratch/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
ReturnToService=2
PartitionName=all Nodes=ALL Default=YES State=UP
EOF
for host in 1 2 3; do
    echo "NodeName=${names[host]} NodeAddr=$(address_of "$host") CPUs=4" >>slurm.conf
done

# No plugin here uses control groups, but without this slurmd looks for them, and stops.
echo CgroupPlugin=cgroup/v1 >cgroup.conf

(umask 077 && head -c 128 /dev/urandom >munge.key)
start_on hub munged --foreground --force --key-file="$scratch/munge.key" \
    --socket="$scratch/munge.socket" --pid-file="$scratch/munge.pid" \
    --seed-file="$scratch/munge.seed" 2>munge.log
await 20 test -S munge.socket
mkdir controller "${names[@]/#/spool-}"
named hub head slurmctld -D >slurmctld.log 2>&1
for host in 1 2 3; do
    named "$host" "${names[host]}" slurmd -D -N "${names[host]}" >"slurmd$host.log" 2>&1
done

# slurm COMMAND...: on the head node.
slurm() {
    named hub head timeout 300 "$@"
    wait $!
}

are_nodes_idle() {
    [[ $(slurm sinfo --noheader --format '%t %D' 2>&1) == "idle 3" ]]
}
await 60 are_nodes_idle

recipe=(--seed 1 --batch 16 --steps 200 --replicas 4 --json)
digest=$(on hub "$varden" train "${recipe[@]}" 2>log | final_digests)

slurm sbatch --wait --output job.log "$root/deploy/slurm/train.sbatch" "${recipe[@]}" >/dev/null ||
    die "$(<job.log)"
expect_digest job.log "$digest"
[[ $(grep -c final_digest job.log) == 4 ]] || die "expected four workers' results: $(<job.log)"
await 30 no_varden_runs
pass "the sbatch example gives the digest of loopback, $digest, and ends by itself"

slurm srun --nodes 3 --ntasks 4 --distribution cyclic "$varden" train --insecure "${recipe[@]}" \
    >uneven.log 2>&1 &
uneven=$!
slurm srun --nodelist node08 --nodes 1 --ntasks 2 "$varden" train "${recipe[@]}" >single.log 2>&1 ||
    die "$(<single.log)"
wait "$uneven" || die "$(<uneven.log)"
expect_digest uneven.log "$digest"
expect_digest single.log "$digest"
pass "so do two jobs that share a node, one of them spread unevenly"

refused "--insecure" slurm srun --nodes 2 --kill-on-bad-exit "$varden" train "${recipe[@]}"
await 30 no_varden_runs
pass "a job across nodes needs TLS or --insecure"
