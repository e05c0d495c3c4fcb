#!/usr/bin/env bash
# Installs what is missing, builds build/varden, and trains on Fashion-MNIST with a real cluster.
set -euo pipefail
# shellcheck source=deploy/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"

training=(train --model mlp --data fashion-mnist --ps 2 --workers 2 --mode sync --seed 1 --steps 1200)

if [[ ${1:-} == --help || ${1:-} == -h ]]; then
    echo "Usage: deploy/quickstart.sh [FLAGS]"
    echo "Installs what is missing, builds build/varden, and runs it with your flags added to:"
    echo "  varden ${training[*]}"
    exit
fi

install_packages "${build_packages[@]}"
configure build
compile build varden
say "build/varden ${training[*]} $*"
exec "$root/build/varden" "${training[@]}" "$@"
