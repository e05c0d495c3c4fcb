#!/usr/bin/env bash
# Keeps a cluster running on a list of hosts: ssh-cluster.sh up|status|logs|down HOSTFILE [FLAGS].
# It runs `varden hosts`, with the varden that VARDEN names, else this checkout's, else PATH's.
set -euo pipefail
# shellcheck source=deploy/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"

[[ -n ${VARDEN:-} || -x $varden ]] || varden=varden
command -v "$varden" >/dev/null ||
    die "there is no $varden: build it with deploy/quickstart.sh, or set VARDEN"
exec "$varden" hosts "$@"
