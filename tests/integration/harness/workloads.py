"""Busybox scripts that press against a limit. Each is bounded, should the limit be missing."""

import re


def allocate(mebibytes):
    """A script that fills one buffer of this size."""
    return f"dd if=/dev/zero of=/dev/null bs={mebibytes}M count=1"


def fork(count):
    """A script that starts sleepers until it has `count` or is refused, printing each number."""
    return f"i=0; while [ $i -lt {count} ]; do sleep 600 >/dev/null & echo $((i += 1)); done"


def forks_made(stdout):
    return int(stdout.split()[-1])


def spin(seconds):
    """A script that keeps one CPU busy, then prints the time that passed and the time it got."""
    return f"time -p timeout -s KILL {seconds} sh -c 'while :; do :; done' 2>&1; true"


def cpu_share(stdout):
    """Returns the fraction of one CPU that spin() got."""
    seconds = {name: float(value) for name, value in re.findall(r"(real|user|sys) (\S+)", stdout)}
    return (seconds["user"] + seconds["sys"]) / seconds["real"]
