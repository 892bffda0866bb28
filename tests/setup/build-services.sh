#!/bin/bash
# Puts in DIRECTORY the layers postgres.tar and redis.tar: the programs of the distribution's own
# packages, with the libraries that they load. Nothing is installed, and it needs no root.
set -euo pipefail

output=$(realpath -m "${1:?usage: $0 DIRECTORY}")
work=$output.partial
rm -rf "$work"
trap 'rm -rf "$work"' EXIT
mkdir -p "$work/layers"
cd "$work"
umask 022

# The libraries that this machine lacks, less the compiler of PostgreSQL's JIT, and Perl's.
version=$(apt-cache depends postgresql | sed -n 's/^ *Depends: postgresql-\([0-9]*\)$/\1/p')
programs=("postgresql-$version" "postgresql-client-$version" redis-tools)
mapfile -t libraries < <(apt-get -s install --no-install-recommends "${programs[@]}" |
    awk '$1 == "Inst" && $2 ~ /^lib/ && $2 !~ /llvm|z3|perl/ { print $2 }')
apt-get -qq -o Acquire::Retries=3 -o APT::Sandbox::User="$(id -un)" download \
    "${programs[@]}" "${libraries[@]}"
for package in *.deb; do
    dpkg-deb -x "$package" all
done

# Writes the layer NAME with these files of the packages, and setpriv to drop privileges with.
pack() {
    local name=$1 library
    shift
    install -D "$(command -v setpriv)" "$name/usr/bin/setpriv"
    (cd all && cp -a --parents "$@" "../$name")
    find "$name" -type f -path '*/bin/*' -exec env \
        LD_LIBRARY_PATH="$(printf '%s:' "$work"/all/{,usr/}lib/*-linux-gnu)" ldd {} + >"$name.ldd"
    if grep 'not found' "$name.ldd" >&2; then exit 1; fi
    grep -o '[[:space:]]/[^ ]*' "$name.ldd" | sort -u | while read -r library; do
        install -D "$library" "$name${library#"$work/all"}"
    done
    tar -C "$name" --sort=name --owner=0 --group=0 --numeric-owner -cf "layers/$name.tar" .
}

server=usr/lib/postgresql/$version
mkdir -p postgres/usr/{local,share/zoneinfo}
ln -s "/$server/bin" postgres/usr/local/bin
pack postgres "$server"/bin/{initdb,pg_ctl,pg_isready,postgres,psql} \
    "$server"/lib/{dict_snowball,plpgsql}.so "usr/share/postgresql/$version"
ln all/usr/bin/redis-{check-rdb,server}
pack redis usr/bin/redis-{cli,server}
mv -T layers "$output"
