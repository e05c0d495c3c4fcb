# shellcheck shell=bash
# Sourced by checks that need several hosts. Each host is a network namespace whose eth0 leads to
# the port `host1`, `host2`... of a bridge in the namespace `hub`. Nothing joins them to the
# machine's own network, and they go, with all that runs in them, when the script ends.
# shellcheck source=tests/hosts/checks.sh
source "$(dirname "${BASH_SOURCE[0]}")/checks.sh"

namespaces=()

# namespace HOST: its name. A HOST is a number from 1, or `hub`.
namespace() {
    echo "varden-$$-$1"
}

# address_of HOST
address_of() {
    echo "10.77.0.${1/hub/254}"
}

# on HOST COMMAND...
on() {
    ip netns exec "$(namespace "$1")" "${@:2}"
}

# start_on HOST COMMAND...: in the background. $! is then the command itself.
start_on() {
    ip netns exec "$(namespace "$1")" "${@:2}" &
}

# varden_pids: of the varden processes on all hosts.
varden_pids() {
    local name pid
    for name in "${namespaces[@]}"; do
        for pid in $(ip netns pids "$name"); do
            if [[ /proc/$pid/exe -ef $varden ]]; then echo "$pid"; fi
        done
    done
}

no_varden_runs() {
    [[ -z $(varden_pids) ]]
}

remove_hosts() {
    local name
    disown -a
    for name in "${namespaces[@]}"; do
        ip netns pids "$name" | xargs -r kill -KILL 2>/dev/null || true
        ip netns delete "$name"
    done
}

add_namespace() {
    ip netns add "$(namespace "$1")" || skip "this system does not allow network namespaces"
    namespaces+=("$(namespace "$1")")
    on "$1" ip link set lo up
}

# make_hosts COUNT
make_hosts() {
    local host
    ((EUID == 0)) || skip "only root can make network namespaces"
    need_programs "Debian's iproute2" ip
    on_exit remove_hosts
    add_namespace hub
    on hub ip link add name switch up type bridge || skip "this kernel has no bridges"
    on hub ip address add "$(address_of hub)/24" dev switch
    for ((host = 1; host <= $1; host++)); do
        add_namespace "$host"
        on hub ip link add "host$host" type veth peer name eth0 netns "$(namespace "$host")" ||
            skip "this kernel has no veth devices"
        on hub ip link set "host$host" master switch up
        on "$host" ip address add "$(address_of "$host")/24" dev eth0
        on "$host" ip link set eth0 up
    done
}
