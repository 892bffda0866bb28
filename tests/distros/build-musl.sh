#!/bin/bash
# Builds cowfold's libraries on musl, into DIRECTORY/include and DIRECTORY/lib. Debian has them only
# for glibc, so they come from its source packages. Run it as root.
set -euo pipefail

output=$(realpath -m "${1:?usage: $0 DIRECTORY}")
work=$output.partial
trap 'rm -rf "$work"' EXIT
rm -rf "$work"
mkdir -p "$work"/{include,lib/pkgconfig}
cd "$work"
machine=$(uname -m)
# The libraries are not what is tested, and they compile three times sooner unoptimised.
export CC=$machine-linux-musl-gcc CFLAGS='-O0 -fPIC' CPPFLAGS=-I$work/include LDFLAGS=-L$work/lib
export PKG_CONFIG_LIBDIR=$work/lib/pkgconfig MAKEFLAGS=

# mmdebstrap sets up an apt for Debian 13, apart from the machine's. It gets Debian 12's sources too.
download() {
    # shellcheck disable=SC2016 # mmdebstrap gives each hook its $1
    PACKAGES=$* mmdebstrap --quiet --variant=extract --include=media-types \
        --aptopt='APT::Sandbox::User "root"' \
        --setup-hook='sed -i "p; s/^deb/deb-src/p; s/trixie/bookworm/" "$1/etc/apt/sources.list"' \
        --extract-hook='APT_CONFIG=$MMDEBSTRAP_APT_CONFIG apt-get -qq source --tar-only $PACKAGES' \
        trixie apt >/dev/null
}

# Runs the rest of the arguments in the unpacked source of a package.
within() {
    echo "building $1 on musl"
    mkdir "$1"
    tar -x -f "$1"_*.orig.tar.*[z2] -C "$1" --strip-components=1 --no-same-owner
    if ! (cd "$1" && "${@:2}") >log 2>&1; then
        tail -n 30 log >&2
        exit 1
    fi
    rm -r "$1"
}

with_configure() {
    ./configure --prefix="$work" --disable-shared --disable-dependency-tracking "$@" &&
        make install
}

# NAME HEADER_DIRECTORY SOURCE: a library of one file, whose header has the same stem.
one_file() {
    # shellcheck disable=SC2086 # a list of flags
    $CC $CFLAGS -c "$3.c" && ar rc "$work/lib/lib$1.a" "$3.o" &&
        install -D -m 644 -t "$work/include/$2" "$3.h" &&
        printf 'Name: %s\nDescription:\nVersion: 0\nLibs: -l%s\n' "$1" "$1" \
            >"$work/lib/pkgconfig/lib$1.pc"
}

zlib() {
    ./configure --prefix="$work" --static && make install
}

openssl() {
    ./Configure --prefix="$work" --libdir=lib --openssldir=/usr/lib/ssl \
        no-{shared,module,tests,engine,legacy,cmp,cms,ts,async,afalgeng} && make install_dev
}

# OpenSSL 3.0 is the oldest that cowfold supports.
download c-ares cjson curl http-parser libarchive libcap2 libmnl libzstd xz-utils zlib \
    pcre2 openssl/bookworm-security
cp -r -L /usr/include/{linux,asm-generic,"$machine-linux-gnu/asm"} include
within cjson one_file cjson cjson cJSON
within http-parser one_file http_parser . http_parser
within libcap2 make -C libcap install-static CC="$CC" BUILD_CC=cc prefix="$work" lib=lib \
    PTHREADS=no USE_GPERF=no
within libmnl with_configure --enable-static
within c-ares with_configure --disable-tests
within pcre2 with_configure --enable-jit
within zlib zlib
within libzstd make -C lib install-static install-includes install-pc PREFIX="$work" \
    ZSTD_LEGACY_SUPPORT=0
within xz-utils with_configure --disable-{xz,xzdec,lzmadec,lzmainfo,scripts,doc,nls}
within libarchive with_configure --disable-bsd{tar,cat,cpio,unzip} --without-{xml2,expat,openssl}
within openssl openssl
within curl with_configure --with-openssl --with-ca-fallback --without-libpsl --disable-manual

mkdir finished
mv include lib finished
sed -i "s|$work|$output|g" finished/lib/pkgconfig/*.pc
mv -T finished "$output"
