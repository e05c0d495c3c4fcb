#!/usr/bin/env bash
# Builds the fuzz targets with libFuzzer, ASan and UBSan, and runs them one after another.
#
#   tests/fuzz/run.sh [SECONDS] [TARGET...]
#
# The defaults are 300 seconds and every target. Corpora, logs and failing inputs stay in
# build-fuzz/runs/TARGET/, and a later run goes on from the corpus. It needs clang and its runtime:
# on Debian 12, the packages clang and libclang-rt-14-dev.
set -euo pipefail
cd "$(dirname "$0")/../.."

tensorflow=$HOME/.cache/varden-tf/bin/python # From tests/run.sh --with-tensorflow, or absent.
seconds=300
if [[ ${1-} =~ ^[1-9][0-9]*$ ]]; then
    seconds=$1
    shift
fi
known=(tests/fuzz/*_fuzz.c)
known=("${known[@]##*/}")
known=("${known[@]%_fuzz.c}")
targets=("$@")
((${#targets[@]})) || targets=("${known[@]}")
for target in "${targets[@]}"; do
    if [[ ! -f tests/fuzz/${target}_fuzz.c ]]; then
        echo "usage: $0 [SECONDS] [TARGET...], where a target is one of: ${known[*]}" >&2
        exit 2
    fi
done

cmake -S . -B build-fuzz -G Ninja -DCMAKE_C_COMPILER=clang -DVARDEN_FUZZ=ON \
    -DVARDEN_SANITIZE=address,undefined >/dev/null
ninja -C build-fuzz "${targets[@]/%/_fuzz}"

# Targets write files for each input, which is far quicker in memory.
scratch=$(mktemp -d -p /dev/shm)
trap 'rm -rf "$scratch"' EXIT
export ASAN_OPTIONS=allocator_may_return_null=1:quarantine_size_mb=32:malloc_context_size=12
export UBSAN_OPTIONS=print_stacktrace=1

# Leaks are looked for once, at the end: a task's threads would set off a search for most inputs.
status=0
for target in "${targets[@]}"; do
    run=build-fuzz/runs/$target
    mkdir -p "$run/corpus" "$run/seeds"
    longest=8192
    case $target in
    ops | device) longest=512 ;;
    graph) [[ ! -x $tensorflow || -f $run/seeds/compat-0-0 ]] ||
        "$tensorflow" tests/fuzz/compat_seeds.py "$run/seeds" 2>"$run/seeds.log" ;;
    esac
    if TMPDIR=$scratch VARDEN_FUZZ_SEEDS=$run/seeds "build-fuzz/tests/fuzz/${target}_fuzz" \
        -max_total_time="$seconds" -max_len="$longest" -timeout=30 -close_fd_mask=1 -detect_leaks=0 -entropic=0 \
        -artifact_prefix="$run/" "$run/corpus" "$run/seeds" "tests/fuzz/inputs/$target" \
        >"$run/log" 2>&1; then
        awk -v target="$target" '$2 == "DONE" { runs = substr($1, 2); edges = $4 }
            $1 == "Done" { printf "%s: clean, %s runs in %s s, %s edges\n", target, runs, $5, edges }' \
            "$run/log"
    else
        tail -n 60 "$run/log"
        echo "$target: FAILED. See $run/log; once it is fixed, keep the input in tests/fuzz/inputs/$target/"
        status=1
    fi
done
exit "$status"
