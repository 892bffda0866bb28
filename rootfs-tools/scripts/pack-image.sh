#!/bin/sh
# Wraps a root filesystem tarball as a one-layer OCI archive for this machine's architecture.
# The archive names no image: `cowfold image import OUTPUT NAME` does.
set -eu

if [ $# -ne 2 ]; then
    echo "usage: $0 ROOTFS_TAR OUTPUT" >&2
    exit 2
fi
rootfs=$1
output=$2

case $(uname -m) in
x86_64) architecture=amd64 ;;
aarch64) architecture=arm64 ;;
armv*) architecture=arm ;;
i?86) architecture=386 ;;
*) architecture=$(uname -m) ;;
esac

layout=$(mktemp -d)
trap 'rm -rf "$layout" "$output.partial"' EXIT
mkdir -p "$layout/blobs/sha256"

digest() {
    sha256sum <"$1" | cut -d ' ' -f 1
}

# Stores standard input as a blob and prints its descriptor, with media type $1.
add_blob() {
    cat >"$layout/blob"
    hex=$(digest "$layout/blob")
    printf '{"mediaType":"application/vnd.oci.image.%s","digest":"sha256:%s","size":%s}' \
        "$1" "$hex" "$(wc -c <"$layout/blob")"
    mv "$layout/blob" "$layout/blobs/sha256/$hex"
}

gzip -n <"$rootfs" >"$layout/layer"
layer=$(add_blob layer.v1.tar+gzip <"$layout/layer")
config=$(
    add_blob config.v1+json <<JSON
{"architecture":"$architecture","os":"linux",
 "config":{"Env":["PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"],"Cmd":["sh"]},
 "rootfs":{"type":"layers","diff_ids":["sha256:$(digest "$rootfs")"]}}
JSON
)
manifest=$(
    add_blob manifest.v1+json <<JSON
{"schemaVersion":2,"mediaType":"application/vnd.oci.image.manifest.v1+json",
 "config":$config,"layers":[$layer]}
JSON
)
printf '{"schemaVersion":2,"manifests":[%s]}\n' "$manifest" >"$layout/index.json"
printf '{"imageLayoutVersion":"1.0.0"}\n' >"$layout/oci-layout"

# Renamed into place, so that an interrupted build never passes for a finished one.
tar -C "$layout" --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner \
    -cf - oci-layout index.json blobs >"$output.partial"
mv -- "$output.partial" "$output"
