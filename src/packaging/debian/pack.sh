#!/bin/sh
# Turns a tree that `make install PREFIX=/usr` staged into OUTPUT_DIRECTORY/cowfold_*.deb.
# DEBFULLNAME and DEBEMAIL name the maintainer, as for Debian's own tools.
set -eu
umask 022

if [ $# -ne 3 ]; then
    echo "usage: $0 VERSION TREE OUTPUT_DIRECTORY" >&2
    exit 2
fi
version=$1
output=$(realpath "$3")
here=$(dirname "$(realpath "$0")")
case ${DEBEMAIL:-} in
'') # The field must hold an address, so this is one that can never be anybody's.
    maintainer='Unattributed local build <no-address@cowfold.invalid>'
    echo "$0: the package will name no maintainer: set DEBFULLNAME and DEBEMAIL to give one" >&2
    ;;
*\>) maintainer=$DEBEMAIL ;;
*) maintainer="${DEBFULLNAME:-${DEBEMAIL%@*}} <$DEBEMAIL>" ;;
esac
cd "$2"

set -- usr/bin/cowfold
for helper in usr/libexec/cowfold/*; do
    [ "$(head -c 2 "$helper")" = '#!' ] || set -- "$@" "$helper"
done
strip --remove-section=.comment --remove-section=.note "$@"
gzip -9n usr/share/man/man*/*
install -D -m 644 "$here/../../../LICENSE" usr/share/doc/cowfold/copyright
# Parts of these are linked statically, so their notices travel with the programs.
for library in libc6 libcap libpcre2 musl; do
    notice=/usr/share/doc/$library-dev/copyright
    [ ! -e "$notice" ] || install -m 644 "$notice" "usr/share/doc/cowfold/copyright.$library"
done
printf 'cowfold (%s) unstable; urgency=medium\n\n  * Version %s.\n\n -- %s  %s\n' "$version" \
    "$version" "$maintainer" "$(date -R -u -d "@${SOURCE_DATE_EPOCH:-$(date +%s)}")" |
    gzip -9n >usr/share/doc/cowfold/changelog.gz

# dpkg-shlibdeps insists on a source package's layout.
mkdir debian DEBIAN
echo 'Source: cowfold' >debian/control
libraries=$(dpkg-shlibdeps --warnings=0 -O "$@")
rm -r debian

{
    cat "$here/control"
    printf '%s: %s\n' Version "$version" Architecture "$(dpkg --print-architecture)" \
        Maintainer "$maintainer" Installed-Size "$(du -s -k usr | cut -f 1)" \
        Depends "${libraries#*=}"
} >DEBIAN/control
install -m 755 "$here/postinst.sh" DEBIAN/postinst
install -m 755 "$here/prerm.sh" DEBIAN/prerm
find usr -type f -print0 | sort -z | xargs -0 md5sum >DEBIAN/md5sums
chmod -R u+rwX,go=rX .
dpkg-deb --root-owner-group --build . "$output"
