#!/usr/bin/env bash
# Kiln from a shell, with nothing but grpcurl: a run in one request, then arrays that stay on the
# device between runs.
#
#   examples/grpcurl.sh [HOST:PORT]
#
# It takes credentials from the variables that the kiln command reads.
set -euo pipefail

server=${1:-${KILN_SERVER:-localhost:7450}}
workspace=example-$$-$RANDOM

options=()
[[ -z ${KILN_CA:-} ]] || options+=(-cacert "$KILN_CA")
[[ -z ${KILN_CERT:-} ]] || options+=(-cert "$KILN_CERT" -key "${KILN_KEY:-$KILN_CERT}")
[[ -z ${KILN_SERVER_NAME:-} ]] || options+=(-authority "$KILN_SERVER_NAME")
if [[ -z ${KILN_TOKEN:-} && -n ${KILN_TOKEN_FILE:-} ]]; then
  KILN_TOKEN=$(tr -cd '!-~' <"$KILN_TOKEN_FILE")
  export KILN_TOKEN
fi

# A token leaves this machine only under TLS, unless KILN_TLS is 0.
tls=$((${#options[@]} > 0))
[[ -z ${KILN_TOKEN:-} || $server =~ ^(localhost|127[0-9.]+|\[::1\]): ]] || tls=1
if [[ ${KILN_TLS:-$tls} == 0 ]]; then options=(-plaintext); fi

# grpcurl expands the variable, which keeps the token out of the list of processes.
# shellcheck disable=SC2016
[[ -z ${KILN_TOKEN:-} ]] || options+=(-expand-headers -H 'authorization: Bearer ${KILN_TOKEN}')

# call METHOD JSON [grpcurl's options]
call() { grpcurl "${options[@]}" "${@:3}" -d "$2" "$server" "kiln.v1.ComputeService/$1"; }
in_workspace() { call "$1" "$2" -H "kiln-workspace: $workspace"; }

saxpy='kernel saxpy(a: f32, x: [n]f32, y: mut [n]f32) { parallel i in 0..n { y[i] += a * x[i]; } }'

echo '# The source and the arrays in one request. y comes back as [12, 24, 36].'
call Run '{
  "source": "'"$saxpy"'",
  "entry": "saxpy",
  "values": {"a": 2, "x": [1, 2, 3], "y": [10, 20, 30]}
}'

echo '# A workspace, and an array of zeros in it.'
in_workspace OpenWorkspace '{"lease": "60s"}'
trap 'in_workspace CloseWorkspace "{}" >/dev/null' EXIT
in_workspace CreateArray '{"name": "total", "dtype": "DTYPE_F32", "shape": [3]}'

echo '# Two runs add to it where it is.'
for a in 1 10; do
  in_workspace Run '{
    "source": "'"$saxpy"'",
    "values": {"a": '"$a"', "x": [1, 2, 3], "y": "@total"}
  }'
done

echo '# It is now [11, 22, 33].'
in_workspace Download '{"name": "total"}'
