#!/usr/bin/env bash
# Installs what is missing, builds everything in build/, and runs the tests.
set -euo pipefail
# shellcheck source=deploy/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/../deploy/setup.sh"

tensorflow=$HOME/.cache/varden-tf
python=$HOME/.cache/varden-python
promtool=$HOME/.cache/varden-promtool
with_tensorflow=false
with_python=false
for argument in "$@"; do
    case $argument in
    --with-tensorflow) with_tensorflow=true ;;
    --with-python) with_python=true ;;
    --help | -h)
        echo "Usage: tests/run.sh [--with-tensorflow] [--with-python]"
        echo "Installs what is missing, builds, and runs the tests."
        echo "  --with-tensorflow  Also compares varden with stock TensorFlow"
        echo "  --with-python      Also tests the Python package, with PyTorch"
        echo "micromamba installs what those need in $tensorflow and $python."
        exit
        ;;
    *) die "unknown argument '$argument'; the flags are --with-tensorflow and --with-python" ;;
    esac
done

# Debian's package is only unpacked, because installing it would start a Prometheus server.
install_promtool() {
    if command -v promtool >/dev/null || [[ -x $promtool/usr/bin/promtool ]]; then
        return
    fi
    command -v apt-get >/dev/null || die "install promtool, which comes with Prometheus"
    mkdir -p "$promtool"
    (cd "$promtool" && apt-get download -qq prometheus) ||
        die "cannot download Debian's package prometheus: run apt-get update"
    dpkg-deb --fsys-tarfile "$promtool"/prometheus_*.deb | tar -x -C "$promtool" ./usr/bin/promtool
    rm "$promtool"/prometheus_*.deb
}

install_packages "${build_packages[@]}"
if $with_tensorflow; then
    install_environment "$tensorflow" tensorflow-cpu=2.19.1 python=3.12 pytest
    install_promtool
fi
if $with_python; then
    # The oldest Python and NumPy that the package supports.
    install_environment "$python" python=3.9 numpy=1.24 grpcio 'pytorch=2.7.1=cpu_generic*' pytest pip
fi
configure build -DVARDEN_TESTS=ON
compile build all
run_tests build
if $with_tensorflow; then
    cd "$root"
    VARDEN=$root/build/varden "$tensorflow/bin/python" -m pytest -q -p no:cacheprovider tests/compat
fi
if $with_python; then
    cd "$root"
    VARDEN=$root/build/varden "$python/bin/python" -m pytest -q -p no:cacheprovider tests/python
fi
