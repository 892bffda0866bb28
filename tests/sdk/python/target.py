"""What the tests run against, by $TARGET: the fake, cowfold through SSH, or cowfold itself."""

import asyncio
import contextlib
import os
import tempfile
import time
import unittest
from pathlib import Path

from cowfold import CowfoldError, Sandbox
from cowfold.memory import Memory, Reply

# The fake's answers to the contract's commands.
HANDLERS = {
    "true": "",
    "echo out; echo err >&2; exit 3": Reply("out\n", "err\n", 3),
    'echo "$A $B"; pwd': lambda ask: f"{ask.env['A']} {ask.env['B']}\n{ask.workdir}\n",
    "echo": lambda ask: " ".join((ask.argv or ask.command.split())[1:]) + "\n",
    "cat": lambda ask: ask.files.read(ask.argv[1]) if ask.argv else ask.stdin,
    "sleep": lambda ask: asyncio.sleep(600),
}
CONNECTION = {"memory": {"provider": Memory(HANDLERS)},
              "ssh": {"command": ["ssh", "worker", "cowfold"]}}.get(os.environ.get("TARGET"), {})
SETTINGS = {"image": "host", "network": "none", **CONNECTION}


class Case(unittest.TestCase):
    def sandbox(self, **options):
        """Makes a sandbox that is destroyed after the test."""
        box = Sandbox(**{**SETTINGS, **options})
        self.addCleanup(box.destroy)
        return box

    @contextlib.contextmanager
    def fails(self, code, message="."):
        with self.assertRaisesRegex(CowfoldError, f"(?s){message}") as caught:
            yield
        self.assertEqual(caught.exception.code, code, caught.exception)
        self.assertTrue(caught.exception.hint or code == "cancelled", caught.exception)


def until(condition):
    deadline = time.monotonic() + 20 * float(os.environ["COWFOLD_SLOWDOWN"])
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(.01)


def folder():
    return Path(tempfile.mkdtemp(dir=Path.home()))


def noise(size):
    """Bytes of every value, whose pattern does not repeat with the size of a chunk."""
    return (bytes([*range(256), 0]) * (size // 257 + 1))[:size]
