"""The long campaigns, on the integration tests' harness. See stress.mk."""

import collections
import zlib

import pytest

pytest_plugins = ["integration.conftest", "harness.network"]


def pytest_addoption(parser):
    parser.addoption("--one-in", type=int, default=1, help="do only this share of each campaign")
    parser.addoption("--part", type=int, default=0, help="which share, from 0")
    parser.addoption("--error", help="fail every call with this, such as ENOMEM")
    parser.addoption("--about", default="", help="fail only calls whose name or file matches this")


class Share:
    """The part of each campaign that this run is to do."""

    def __init__(self, config):
        self.one_in, self.part = config.getoption("one_in"), config.getoption("part")

    def of(self, items):
        """By a hash of each, so that an item keeps its part whatever others come and go."""
        return [item for item in items
                if zlib.crc32(repr(item).encode()) % self.one_in == self.part % self.one_in]

    def scale(self, count, least=1):
        return max(count // self.one_in, least)


@pytest.fixture
def share(pytestconfig):
    return Share(pytestconfig)


@pytest.fixture
def count(record_property):
    """count(what, number) adds to the totals that the run ends with."""
    return lambda what, number=1: record_property(what, number)


def pytest_terminal_summary(terminalreporter):
    totals = collections.Counter()
    for report in terminalreporter.getreports("passed") + terminalreporter.getreports("failed"):
        for what, number in report.user_properties:
            totals[what] += number
    terminalreporter.section("counts")
    for what, number in sorted(totals.items()):
        terminalreporter.line(f"{number:>10,}  {what}")
