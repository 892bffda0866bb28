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


def read_list(name):
    """Returns the patterns of a list of tests. Each is FILE or FILE::TEST, without `test_`."""
    lines = (line.partition("#")[0] for line in (LISTS / name).read_text().splitlines())
    return [pattern for line in lines for pattern in line.split()]


def is_listed(patterns, file, test):
    """A test's name may be cut short, and may end in `*[PARAMETERS`."""
    name = f"{file.stem.removeprefix('test_')}::{test.removeprefix('test_')}"
    return any(fnmatchcase(name, pattern.replace("[", "[[]") + ("*" if "::" in pattern else "::*"))
               for pattern in patterns)


def guest_runs(process, argv):
    """Whether a process of the host holds the memory of a guest's process with this command line.

    Asking the guest would disturb it. Its arguments lie at the top of its stack, which is the last
    of its memory, between some padding and the environment.
    """
    arguments = re.escape(b"".join(os.fsencode(word) + b"\0" for word in argv))
    with contextlib.suppress(OSError):
        maps = Path(f"/proc/{process.pid}/maps").read_text()
        ranges = re.findall(r"^(\w+)-(\w+) rw-s .*runsc-memory", maps, re.M)
        if not ranges or "/runsc\n" in maps:
            return False
        with open(f"/proc/{process.pid}/mem", "rb", buffering=0) as memory:
            for start, end in ((int(start, 16), int(end, 16)) for start, end in ranges[-4:]):
                memory.seek(max(start, end - 65536))
                if re.search(rb"\0\0" + arguments + rb"\w+=", memory.read(end - memory.tell())):
                    return True
    return False
