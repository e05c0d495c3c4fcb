#!/usr/bin/env bash
# Builds and runs the benchmark: all of it, or `limits`, `workloads [NAME]`, `parameters [NAME]`,
# `growth [NAME]` or `delay`. It times stock TensorFlow too if TENSORFLOW_PYTHON names a Python that
# has it, or `tests/run.sh --with-tensorflow` has installed it.
set -euo pipefail
# shellcheck source=deploy/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../deploy/setup.sh"

install_packages "${build_packages[@]}"
configure build -DVARDEN_TESTS=ON
compile build varden_bench

python=${TENSORFLOW_PYTHON:-$HOME/.cache/varden-tf/bin/python}
if [[ -x $python ]]; then
    PATH=$(dirname "$python"):$PATH
    export STOCK_SERVER=$root/tests/bench/stock_server.py
fi
VARDEN=$root/build/varden exec "$root/build/tests/varden_bench" "$@"
