#!/usr/bin/env bash
# Runs every linter, the quick ones first, and fails if any did. With --format it rewrites the
# sources instead. `make lint` and `make format` create the tools and run this.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
PATH=$PWD/.toolchain/lint/bin:$PWD/.toolchain/build/bin:$PATH

# The project's files that pass the given tests of `find`.
sources() {
  find . \( -path './.?*' -o -path './build*' -o -path ./dist \) -prune -o -type f \( "$@" \) -print
}
mapfile -t cxx < <(sources -name '*.cc' -o -name '*.h')
mapfile -t python < <(sources -name '*.py')
mapfile -t typed < <(sources -name '*.py' -not -path './tests/*')
mapfile -t shell < <(sources -name '*.sh' -o -path './deploy/debian/p*')

if [[ ${1:-} == --format ]]; then
  clang-format -i "${cxx[@]}"
  ruff format "${python[@]}"
  exit
fi

tidy() {
  cmake --preset lint --log-level=WARNING >/dev/null || return
  # clang-tidy needs the generated headers, but nothing that is compiled. Those of typed calls take
  # the kiln command to make, so they come from the usual build.
  local headers
  headers=$(ninja -C build-lint -t targets all | sed -nE 's/^([^/].*\.(h|inc)): CUSTOM_COMMAND$/\1/p')
  grep -v '\.kiln\.h$' <<<"$headers" | xargs ninja -C build-lint --quiet || return
  cmake --preset release --log-level=WARNING >/dev/null || return
  grep '\.kiln\.h$' <<<"$headers" |
    (cd build && xargs sh -c 'ninja --quiet "$@" && cp --parents "$@" ../build-lint' sh) || return
  # Each target is one unit, but for a few files. .clang-tidy has it report on all that is ours.
  run-clang-tidy -p build-lint -quiet -j "$(nproc)" \
    '^(?!.*/(kiln_proto|kiln_grpc)\.dir/|.*(\.pb|/std/files)\.cc$)'
}

failed=()
check() {
  echo "== $1"
  "${@:2}" || failed+=("$1")
}
check clang-format clang-format --dry-run --Werror "${cxx[@]}"
check buf buf lint proto
check 'ruff check' ruff check --quiet "${python[@]}"
check 'ruff format' ruff format --quiet --diff "${python[@]}"
check mypy mypy --strict --no-error-summary "${typed[@]}"
check shellcheck shellcheck .ci/run "${shell[@]}"
check clang-tidy tidy
if ((${#failed[@]} > 0)); then
  printf 'Failed: %s\n' "${failed[@]}" >&2
  exit 1
fi
