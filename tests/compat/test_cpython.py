"""CPython's tests of the operating system, from Debian's package, in the `host` image."""

from pathlib import Path
from xml.etree import ElementTree

import pytest

from harness import as_identity

# The slowest first, so that the workers end together.
MODULES = """signal subprocess socket os posix shutil tempfile pathlib posixpath glob stat fileio
             fcntl pty openpty mmap resource time pwd grp select poll epoll selectors fork1
             wait3 wait4""".split()
LINES = Path(__file__).with_name("exceptions.txt").read_text().splitlines()
EXCEPTIONS = {line.split()[1] for line in LINES if line.startswith("fails ")}
SKIPPED = [f"--ignore={line.split()[1]}" for line in LINES if line.startswith("skip ")]


def test_every_exception_is_of_a_module_that_runs():
    assert {name.split(".")[1] for name in EXCEPTIONS} <= {f"test_{name}" for name in MODULES}


@pytest.mark.images()
@as_identity("root", "user")
@pytest.mark.parametrize("module", [f"test_{name}" for name in MODULES])
def test_module(cowfold, module, record_property):
    script = '/usr/bin/python3 -m test --junit-xml /tmp/report "$@" >&2; cat /tmp/report'
    result = cowfold("run", "--network", "none", "host", "sh", "-c", script, "sh", *SKIPPED, module,
                     timeout=600)
    cases = list(ElementTree.fromstring(result.raw).iter("testcase"))
    ran = [case for case in cases if case.find("skipped") is None]
    record_property("ran", len(ran))
    failed = {case.get("name"): problem.text for case in cases
              for problem in [*case.iter("failure"), *case.iter("error")]}
    expected = {name for name in EXCEPTIONS if name.startswith(f"test.{module}.")}
    surprises = [f"{name}:\n{text}" for name, text in failed.items() if name not in expected]
    assert ran, result.stderr
    assert not surprises, "\n".join(surprises)
    assert not expected - set(failed), "these no longer fail"
    # A module can also fail as a whole, by a crash or by what it leaves behind.
    assert failed or "Tests result: SUCCESS" in result.stderr, result.stderr
