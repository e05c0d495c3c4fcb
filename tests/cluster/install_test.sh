#!/usr/bin/env bash
# What `cmake --install` delivers works away from the checkout, through pkg-config and find_package.
set -euo pipefail

build=$(dirname "$VARDEN")
if [[ ! -e $build/libvarden.so ]]; then
    echo "SKIPPED: a build with sanitizers has no shared library"
    exit 77
fi
folder=$(mktemp -d)
prefix=$folder/prefix
cluster() { env -u VARDEN "$prefix/share/varden/deploy/local-cluster.sh" "$@" --dir "$folder/cluster"; }
trap 'cluster down || true; rm -rf "$folder"' EXIT
cd "$folder"
cmake --install "$build" --prefix "$prefix" >/dev/null
library=$(find "$prefix" -name libvarden.so)
LD_LIBRARY_PATH=$(dirname "$library")
export LD_LIBRARY_PATH PKG_CONFIG_PATH=$LD_LIBRARY_PATH/pkgconfig

# It exports each function of the headers, and nothing else.
diff <(nm -D --defined-only "$library" | awk '$2 != "A" { sub(/@.*/, "", $3); print $3 }' | sort) \
    <(cc -E -P "$prefix/include/varden.h" | grep -v '^typedef' | grep -o '\bvarden_[a-z0-9_]*(' |
        tr -d '(' | sort -u)
[[ $("$prefix/bin/varden" --version) == *"$(pkg-config --modversion varden)" ]]

cp "$prefix/share/doc/varden/examples/fit_line.c" .
read -ra flags < <(pkg-config --cflags --libs varden)
cc -std=c11 -Wall -Wextra -Werror fit_line.c "${flags[@]}" -o by_pkg_config
cat >CMakeLists.txt <<'END'
cmake_minimum_required(VERSION 3.20)
project(user C)
find_package(varden 0.1 REQUIRED)
add_executable(by_find_package fit_line.c)
target_link_libraries(by_find_package PRIVATE varden::varden)
END
cmake -S . -B user -G Ninja -DCMAKE_PREFIX_PATH="$prefix" >/dev/null
cmake --build user >/dev/null

mapfile -t targets < <(cluster up --ps 1 --workers 2 | awk '/job:worker/ { print $2 }')
./by_pkg_config "${targets[0]}" 0 2 >0.out &
first=$!
user/by_find_package "${targets[1]}" 1 2 >1.out
wait "$first"
for worker in 0 1; do
    diff "$worker.out" - <<<'y = 3.000 x + 2.000'
done
