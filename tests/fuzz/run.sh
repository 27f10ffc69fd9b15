#!/usr/bin/env bash
# run.sh SECONDS FUZZER [FLAG...]: runs a fuzzer of build-fuzz, from fresh seeds and from what its
# earlier runs kept. The flags go to libFuzzer. `make fuzz` builds the fuzzers and runs this.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
seconds=$1
fuzzer=$2
seeds=build-fuzz/seeds
corpus=build-fuzz/corpus/$fuzzer

rm -rf "$seeds"
mkdir -p "$seeds"/{docs,{source,wire,file,request}_fuzzer} "$corpus" build-fuzz/findings
if [[ $fuzzer == file_fuzzer ]]; then
  flags=(-dict=tests/fuzz/file.dict -malloc_limit_mb=256)
  python tests/fuzz/file_seeds.py "$seeds/file_fuzzer"
elif [[ $fuzzer == request_fuzzer ]]; then
  # Other threads free what a run allocated, so libFuzzer would look for a leak after nearly each.
  # With this many features, its entropic schedule would take half of the time.
  flags=("--seeds=$seeds/$fuzzer" -detect_leaks=0 -rss_limit_mb=4096 -entropic=0)
  # Only the bundled lavapipe.
  export VK_DRIVER_FILES=/dev/null
  export LSAN_OPTIONS=suppressions=$PWD/tests/leaks.supp:print_suppressions=0
else
  flags=(-dict=tests/fuzz/kiln.dict)
  awk -v folder="$seeds/docs" '
    /^```/ { file = $0 == "```kiln" ? folder "/" NR ".kiln" : ""; next }
    file { print >file }' docs/language.md
  mapfile -t files < <(find "$seeds/docs" bench examples tests -name '*.kiln')
  build-fuzz/bin/fuzz_seeds "$seeds"/{source,wire}_fuzzer "${files[@]}"
fi

# With binutils' addr2line, as the toolchain has no llvm-symbolizer.
symbolizer=external_symbolizer_path=$PWD/.toolchain/lint/bin/addr2line:allow_addr2line=1
export ASAN_OPTIONS=$symbolizer
export UBSAN_OPTIONS=$symbolizer:print_stacktrace=1
# The programs' own stderr is closed, as protobuf logs every string that is not UTF-8.
exec "build-fuzz/bin/$fuzzer" -max_total_time="$seconds" -max_len=4096 -timeout=120 \
  "${flags[@]}" -artifact_prefix="build-fuzz/findings/$fuzzer-" \
  -close_fd_mask=2 -verbosity=0 -print_funcs=0 -print_final_stats=1 "${@:3}" "$corpus" "$seeds/$fuzzer"
