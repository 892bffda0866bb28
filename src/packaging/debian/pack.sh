#!/bin/sh
# Turns a tree that `make install PREFIX=/usr` staged into OUTPUT_DIRECTORY/cowfold_*.deb.
# DEBFULLNAME and DEBEMAIL name the maintainer.
set -eu
umask 022

if [ $# -ne 3 ]; then
    echo "usage: $0 VERSION TREE OUTPUT_DIRECTORY" >&2
    exit 2
fi
version=$1
output=$(realpath "$3")
here=$(dirname "$(realpath "$0")")
maintainer="${DEBFULLNAME:-The cowfold authors} <${DEBEMAIL:-packages@cowfold.invalid}>"
cd "$2"

strip --remove-section=.comment --remove-section=.note usr/bin/cowfold usr/libexec/cowfold/*
gzip -9n usr/share/man/man*/*
install -D -m 644 "$here/../../../LICENSE" usr/share/doc/cowfold/copyright
printf 'cowfold (%s) unstable; urgency=medium\n\n  * Version %s.\n\n -- %s  %s\n' "$version" \
    "$version" "$maintainer" "$(date -R -u -d "@${SOURCE_DATE_EPOCH:-$(date +%s)}")" |
    gzip -9n >usr/share/doc/cowfold/changelog.gz

# dpkg-shlibdeps insists on a source package's layout.
mkdir debian DEBIAN
echo 'Source: cowfold' >debian/control
libraries=$(dpkg-shlibdeps --warnings=0 -O usr/bin/cowfold usr/libexec/cowfold/*)
rm -r debian

sed -e "s/@VERSION@/$version/; s/@ARCHITECTURE@/$(dpkg --print-architecture)/" \
    -e "s/@MAINTAINER@/$maintainer/; s/@SIZE@/$(du -s -k usr | cut -f 1)/" \
    -e "s/@LIBRARIES@/${libraries#*=}/" "$here/control" >DEBIAN/control
install -m 755 "$here/postinst.sh" DEBIAN/postinst
install -m 755 "$here/prerm.sh" DEBIAN/prerm
find usr -type f -print0 | sort -z | xargs -0 md5sum >DEBIAN/md5sums
chmod -R u+rwX,go=rX .
dpkg-deb --root-owner-group --build . "$output"
