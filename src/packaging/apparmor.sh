#!/bin/sh
# Gives cowfold an AppArmor profile that lets it make user namespaces, which Ubuntu 24.04 and later
# deny to a program with none. It is installed among the helpers, as cowfold-apparmor.
set -eu

usage="usage: $0 [--if-needed | --print] [TARGET...]
A TARGET is the path of a cowfold, by default the one that this helper belongs to, or 'tests'.
--if-needed  leaves alone a host with no such restriction, and a target that has a profile
--print      only prints the profiles"
profiles=/etc/apparmor.d
restriction=/proc/sys/kernel/apparmor_restrict_unprivileged_userns
PATH=$PATH:/usr/sbin:/sbin

say() {
    printf 'cowfold-apparmor: %s\n' "$1" >&2
}

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

# Two profiles for one path cancel each other, so the name depends on the path alone.
name_of() {
    case $1 in
    tests) echo cowfold-tests ;;
    /usr/bin/cowfold) echo cowfold ;;
    *) echo "cowfold-$(printf %s "$1" | sha256sum | cut -c 1-12)" ;;
    esac
}

# A file that already covers the path stands, whatever its name.
file_of() {
    grep -s -l -F " \"$1\" " "$profiles"/cowfold* | grep -m 1 . || echo "$profiles/$(name_of "$1")"
}

# The tests run many copies, from directories that others can write to. So their profile is attached
# to no path: `make test` enters it by name, and what it starts stays in it.
print_profile() {
    attachment=" \"$1\""
    [ "$1" != tests ] || attachment=
    cat <<EOF
# Lets cowfold, and so its helpers, make user namespaces on a host that restricts them, such as
# Ubuntu 24.04. It confines nothing. A sandbox's own syscall filter still denies it namespaces.
abi <abi/4.0>,
include <tunables/global>

profile $(name_of "$1")$attachment flags=(unconfined) {
  userns,

  include if exists <local/cowfold>
}
EOF
}

is_plain() {
    case $1 in
    *[][*?{}^\"\\]* | *[[:cntrl:]]*)
        say "AppArmor would take cowfold's path for a pattern. Put it under a plainer one."
        return 1
        ;;
    esac
}

# The profile outlasts the file, so even a sticky directory would leave the path for anyone to take.
is_private() {
    part=$1
    while [ "$part" != / ]; do
        if [ -n "$(find "$part" -maxdepth 0 -perm -o+w 2>/dev/null)" ]; then
            say "$1 gets no profile, as any user can write to $part. Put cowfold somewhere else."
            return 1
        fi
        part=$(dirname "$part")
    done
}

agreed() {
    echo "This host lets a program make user namespaces only if it has an AppArmor profile."
    echo "cowfold needs them. These profiles allow them, from now on and after a restart:"
    for target; do
        printf '  %s, for %s\n' "$(file_of "$target")" "$target"
    done
    echo "Whoever can run or replace such a program can then make user namespaces, and so reach"
    echo "more of the kernel. Nothing else changes."
    [ -t 0 ] || return 0
    printf 'Load them? [y/N] '
    read -r answer || return 1
    case $answer in
    [Yy] | [Yy][Ee][Ss]) ;;
    *) return 1 ;;
    esac
}

# It is saved only once the kernel has taken it.
load() {
    file=$(file_of "$1")
    if [ -e "$file" ]; then
        as_root apparmor_parser --replace "$file"
    else
        print_profile "$1" | as_root apparmor_parser --replace --skip-cache
        print_profile "$1" | as_root tee "$file" >/dev/null
        as_root chmod 644 "$file"
    fi
}

mode=
case ${1:-} in
--if-needed | --print) mode=$1 && shift ;;
--help) echo "$usage" && exit ;;
-*) echo "$usage" >&2 && exit 2 ;;
esac
[ "$mode" != --if-needed ] || grep -q -s -x 1 "$restriction" || exit 0

if [ $# -eq 0 ]; then
    here=$(dirname "$(realpath "$0")")
    if [ -e "$here/cowfold" ]; then set -- "$here/cowfold"; else set -- "$here/../../bin/cowfold"; fi
fi

# AppArmor sees a path with its links resolved. A printed one may be meant for another machine.
for target; do
    shift
    [ "$target" = tests ] || [ "$mode" = --print ] || target=$(realpath -m -- "$target")
    if [ "$mode" = --if-needed ] && [ -e "$(file_of "$target")" ]; then
        continue
    elif is_plain "$target" && { [ "$target" = tests ] || [ "$mode" = --print ] ||
        is_private "$target"; }; then
        set -- "$@" "$target"
    elif [ "$mode" != --if-needed ]; then
        exit 1
    fi
done
[ $# -gt 0 ] || exit 0

if [ "$mode" = --print ]; then
    for target; do print_profile "$target"; done
elif [ ! -e "$profiles/abi/4.0" ]; then
    say "this host lacks AppArmor 4, the first that knows of user namespaces" && exit 1
elif agreed "$@"; then
    for target; do load "$target"; done
else
    say "no profile was loaded, so only root can make sandboxes"
    [ "$mode" = --if-needed ]
fi
