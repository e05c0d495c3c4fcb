#!/usr/bin/env bash
# Installs what is missing, builds everything in build/, and runs the tests.
set -euo pipefail
# shellcheck source=deploy/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/../deploy/setup.sh"

tensorflow=$HOME/.cache/varden-tf
with_tensorflow=false
for argument in "$@"; do
    case $argument in
    --with-tensorflow) with_tensorflow=true ;;
    --help | -h)
        echo "Usage: tests/run.sh [--with-tensorflow]"
        echo "Installs what is missing, builds, and runs the tests. With the flag, it also compares"
        echo "varden with stock TensorFlow, which micromamba installs in $tensorflow."
        exit
        ;;
    *) die "unknown argument '$argument'; the only flag is --with-tensorflow" ;;
    esac
done

install_packages "${build_packages[@]}"
if $with_tensorflow; then
    install_environment "$tensorflow" tensorflow-cpu=2.19.1 python=3.12 pytest
fi
configure build -DVARDEN_TESTS=ON
compile build all
run_tests build
if $with_tensorflow; then
    cd "$root"
    VARDEN=$root/build/varden "$tensorflow/bin/python" -m pytest -q -p no:cacheprovider tests/compat
fi
