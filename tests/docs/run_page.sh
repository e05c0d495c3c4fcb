#!/usr/bin/env bash
# run_page.sh PAGE: runs a page's sh blocks as a reader would, and looks for its output blocks in
# what they print. The scratch folder stands for the checkout.
set -euo pipefail
# shellcheck source=tests/docs/pages.sh
source "$VARDEN_SOURCE/tests/docs/pages.sh"

page=$(realpath "$1")
folder=$(mktemp -d)
export VARDEN_CLUSTER_DIR=$folder/.cluster PATH=$folder/.prefix/bin:$PATH
unset VARDEN_TLS TF_CONFIG
trap '"$VARDEN_SOURCE/deploy/local-cluster.sh" down 2>/dev/null; rm -rf "$folder"' EXIT
cd "$folder"

ln -s "$VARDEN_SOURCE"/{deploy,examples} .
cmake --install "$(dirname "$VARDEN")" --prefix .prefix >/dev/null
LD_LIBRARY_PATH=$(dirname "$(find "$folder/.prefix" -name libvarden.so)")
export LD_LIBRARY_PATH PKG_CONFIG_PATH=$LD_LIBRARY_PATH/pkgconfig

save_files "$page"
fenced sh "$page" >.script
fenced output "$page" >.promised
if ! bash -eu .script >.printed 2>&1 </dev/null; then
    cat .printed
    echo "$1: a command failed"
    exit 1
fi
# The promised lines must come in order, among any others.
missing=$(awk 'FILENAME == ".promised" { promised[count++] = $0; next }
    found < count && $0 == promised[found + 0] { found++ }
    END { if (found < count) print promised[found + 0] }' .promised .printed)
if [[ -n $missing ]]; then
    cat .printed
    echo "$1: the commands did not print: $missing"
    exit 1
fi
