#!/bin/sh
# Shows real sandboxes at work on the built-in image. Takes the path of cowfold.
set -eu
program=$1
COWFOLD_STORE=$(mktemp -d "$(dirname "$program")/demo.XXXXXX")
export COWFOLD_STORE
trap 'rm -rf "$COWFOLD_STORE"' EXIT

# Prints a command as a person would type it, and runs it.
show() {
    printf '\n# %s\n$ cowfold' "$1"
    shift
    for word; do
        case $word in
        *[!A-Za-z0-9_./=-]*) printf " '%s'" "$word" ;;
        *) printf ' %s' "$word" ;;
        esac
    done
    echo
    "$program" "$@"
}

show "What this host can enforce" doctor
show "This machine's own Python, with nothing downloaded" \
    run --network none host -- python3 -c 'print(6*7)'
show "A root of its own, with none of your files or processes" \
    run --network none host -- sh -c 'id; ls -a /home; echo /proc/[0-9]*'
show "Damage stays inside" \
    run --network none host -- sh -c 'rm /etc/passwd; touch /usr/bin/x; ls /etc/passwd' || true
show "A timeout kills all that a command started" \
    run --network none --timeout 300ms host -- sh -c 'setsid sleep 60 & sleep 60' || true

rounds=50
start=$(date +%s%N)
for _ in $(seq $rounds); do
    "$program" run --network none host -- true
done
printf '\n%d more sandboxes were made, used and removed in %d ms.\n' \
    $rounds $((($(date +%s%N) - start) / 1000000))
# The last keeper deletes its files just after it has answered.
sleep 0.2
