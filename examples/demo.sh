#!/usr/bin/env bash
# Starts a daemon, has it draw Julia sets that stream into a folder, shows the timings and the
# metrics, and stops it. `make demo` builds Kiln and runs this.
#
#   examples/demo.sh [FOLDER [NAME=VALUE...]]    for example: demo.sh pictures frames=100
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
bin=${KILN_BIN:-$root/build/bin}
folder=${1:-demo-output}
mkdir -p -- "$folder"

echo '== Starting kilnd'
# Port 0 is any free one. The daemon ends when its input does, so it cannot outlive this script.
coproc daemon {
  exec "$bin/kilnd" --listen 127.0.0.1:0 --metrics-listen 127.0.0.1:0 --exit-with-stdin \
    2>"$folder/kilnd.log"
}
pid=$!
trap 'kill "$pid" 2>/dev/null && wait "$pid"' EXIT
if ! read -r -t 120 ready <&"${daemon[0]:-}" ||
  ! [[ $ready =~ ^kilnd\ ready\ listen=([^ ]+)\ metrics=([^ ]+) ]]; then
  echo 'kilnd did not start:' >&2
  cat -- "$folder/kilnd.log" >&2
  exit 1
fi
export KILN_SERVER=${BASH_REMATCH[1]}
metrics=${BASH_REMATCH[2]}
echo "$ready"

echo
echo '== kiln devices'
devices=$("$bin/kiln" devices)
echo "$devices"

echo
echo "== kiln run examples/julia.kiln julia --save frame=$folder/julia.png --profile"
"$bin/kiln" run "$root/examples/julia.kiln" julia "${@:2}" --save "frame=$folder/julia.png" \
  --profile 2>&1

# With no GPU that was machine code from LLVM. The same module also runs as SPIR-V, on lavapipe.
if [[ $devices == cpu* && $devices == *vulkan:0* ]]; then
  echo
  echo "== The same, with --device vulkan:0 --save frame=$folder/vulkan/julia.png"
  mkdir -p -- "$folder/vulkan"
  "$bin/kiln" run "$root/examples/julia.kiln" julia "${@:2}" --device vulkan:0 \
    --save "frame=$folder/vulkan/julia.png" --profile 2>&1
fi

echo
echo "== http://$metrics/metrics, without the histograms' buckets"
exec {http}<>"/dev/tcp/${metrics%:*}/${metrics##*:}"
printf 'GET /metrics HTTP/1.0\r\n\r\n' >&"$http"
while IFS= read -r line; do
  if [[ $line == kiln_* && $line != *_bucket\{* ]]; then echo "$line"; fi
done <&"$http"
exec {http}>&-

echo
echo '== Stopping kilnd'
trap - EXIT
kill "$pid"
wait "$pid"
echo "The pictures are in $folder/."
