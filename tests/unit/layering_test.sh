#!/usr/bin/env bash
# A folder includes only itself and the layers before it, and only common/rpc/ includes gRPC.
set -euo pipefail

layers=(proto common ps worker master api deploy tests)

# Prints the includes that break a rule, in the tree under the current folder.
violations() {
    local i later sources=(-rnE --include='*.c' --include='*.h')
    local include='^\s*#\s*include\s*["<]'
    for ((i = 0; i < ${#layers[@]}; i++)); do
        later=$(IFS='|' && echo "${layers[*]:i+1}")
        [[ " ${layers[*]:i+1} " != *" api "* ]] || later+='|varden(\.h)?'
        grep "${sources[@]}" "$include(\.\./|(${later:-/})[/\">])" "${layers[i]}" || true
        grep "${sources[@]}" "${include}grpc" "${layers[i]}" | grep -v '^common/rpc/' || true
    done
    # Examples show what a user can write.
    grep -s "${sources[@]}" "$include($(IFS='|' && echo "${layers[*]}"))/" examples || true
}

# First, that each kind of mistake is found.
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
mkdir -p "${layers[@]}" common/rpc examples
echo '#include <grpc/grpc.h>' | tee common/rpc/fine.c >worker/grpc.c
echo '#include "worker/op.h"' | tee master/fine.c worker/fine.c examples/inside.c >ps/upward.h
echo '#include <varden.h>' | tee deploy/fine.c examples/fine.c >master/public.c
echo '#include "varden/tables.h"' >ps/public.c
echo '#include "../api/internal.h"' >common/relative.c
diff <(violations | cut -d: -f1 | sort) - <<EOF
common/relative.c
examples/inside.c
master/public.c
ps/public.c
ps/upward.h
worker/grpc.c
EOF

cd "$VARDEN_SOURCE"
found=$(violations)
if [[ -n $found ]]; then
    printf 'These includes break the layering:\n%s\n' "$found"
    exit 1
fi
