#!/usr/bin/env bash
# toolchain.sh NAME FILE: makes .toolchain/NAME the conda environment that FILE describes.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
name=$1
file=$2
micromamba_version=2.3.3-0

mkdir -p .toolchain
toolchain=$(realpath .toolchain)
prefix=$toolchain/$name
stamp=$prefix/.created-from

# An environment has its own path written into it, so one that has moved is out of date too.
describe() {
  echo "$prefix"
  cat "$file"
}
if [[ -f $stamp && $(<"$stamp") == "$(describe)" ]]; then exit 0; fi

if [[ $(uname -sm) != 'Linux x86_64' ]]; then
  echo "The toolchain is for Linux on x86-64. docs/building.md tells how to use plain CMake." >&2
  exit 1
fi

client=$(type -P micromamba mamba conda | head -n 1) || true
if [[ -z $client ]]; then
  client=$toolchain/micromamba
  if [[ ! -x $client ]]; then
    echo "Found none of micromamba, mamba and conda, so downloading micromamba"
    releases=https://github.com/mamba-org/micromamba-releases/releases
    curl --fail --location --silent --show-error --output "$client.partial" \
      "$releases/download/$micromamba_version/micromamba-linux-64"
    chmod +x "$client.partial"
    mv "$client.partial" "$client"
  fi
  export MAMBA_ROOT_PREFIX=$toolchain/mamba
fi

echo "Creating .toolchain/$name from $file"
# Packages keep their files' old dates, so Ninja would not notice that they had changed.
if [[ -e $prefix && $name == build ]]; then rm -rf build build-fuzz build-lint build-sanitize; fi
rm -rf "$prefix"
CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true \
  "$client" env create --quiet --prefix "$prefix" --file "$file"
describe >"$stamp"
