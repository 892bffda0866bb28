"""The runtime that the suite runs under: COWFOLD_TEST_RUNTIME, which is native or gvisor."""

import contextlib
import os
import re
from fnmatch import fnmatchcase
from pathlib import Path

RUNTIME = os.environ.get("COWFOLD_TEST_RUNTIME", "native")
assert RUNTIME in ("native", "gvisor"), f"COWFOLD_TEST_RUNTIME is {RUNTIME}: give native or gvisor"
GVISOR = RUNTIME == "gvisor"
LISTS = Path(__file__).resolve().parents[1] / "gvisor"
KERNEL = "uname -r"
OWN_MIB = 64 if GVISOR else 0  # what the runtime adds to a memory limit, for itself


def read_list(name):
    """Returns the patterns of a list of tests. Each is FILE or FILE::TEST, without `test_`."""
    lines = (line.partition("#")[0] for line in (LISTS / name).read_text().splitlines())
    return [pattern for line in lines for pattern in line.split()]


def is_listed(patterns, file, test):
    """A test's name may be cut short, and may end in `*[PARAMETERS`."""
    name = f"{file.stem.removeprefix('test_')}::{test.removeprefix('test_')}"
    return any(fnmatchcase(name, pattern.replace("[", "[[]") + ("*" if "::" in pattern else "::*"))
               for pattern in patterns)


def guest_process(process, argv):
    """Names the guest's process with this command line whose memory a process of the host holds.

    Asking the guest would disturb it. Its arguments lie at the top of its stack, which is the last
    of its memory, between some padding and the environment.
    """
    arguments = re.escape(b"".join(os.fsencode(word) + b"\0" for word in argv))
    with contextlib.suppress(OSError):
        maps = Path(f"/proc/{process.pid}/maps").read_text()
        ranges = re.findall(r"^(\w+)-(\w+) rw-s (\w+ \S+ \d+) .*runsc-memory", maps, re.M)
        if not ranges or "/runsc\n" in maps:
            return None
        with open(f"/proc/{process.pid}/mem", "rb", buffering=0) as memory:
            for start, end, place in ranges[-4:]:
                memory.seek(max(int(start, 16), int(end, 16) - 65536))
                stack = memory.read(int(end, 16) - memory.tell())
                if re.search(rb"\0\0" + arguments + rb"\w+=", stack):
                    return place
    return None


def own_limits(memory, pids=None):
    """Returns the bytes and the pids that the host allows a sandbox which has these limits."""
    return memory and memory + (OWN_MIB << 20), 128 + 5 * pids if GVISOR and pids else pids


def on_gvisor(cowfold):
    """Returns the options that choose gVisor."""
    return ["--runtime", "gvisor", "--runsc", cowfold.machine.session.runsc()]


def kernel_of(stdout):
    """Returns the runtime under which KERNEL printed this."""
    return {os.uname().release: "native", "4.4.0": "gvisor"}[stdout.strip()]
