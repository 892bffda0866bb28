"""Bounded waits. Tests wait for a condition, never for a guessed time."""

import os
import socket
import time

SLOWDOWN = float(os.environ.get("COWFOLD_SLOWDOWN", "1"))


def wait_until(condition, what, timeout=10):
    """Returns the first true value of condition(), or fails saying `what` did not happen."""
    deadline = time.monotonic() + timeout * SLOWDOWN
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting until {what}"
        time.sleep(0.005)
    return value


def settled(probe, timeout=5):
    """Returns probe() as soon as it is empty, or what it still holds after the timeout."""
    deadline = time.monotonic() + timeout * SLOWDOWN
    while (value := probe()) and time.monotonic() < deadline:
        time.sleep(0.005)
    return value


def listens(address, port):
    with socket.socket() as probe:
        return probe.connect_ex((address, int(port))) == 0
