"""Fixtures for black-box tests of the built programs. Run as root:

    /usr/bin/python3 -m pytest tests/integration -n 2

COWFOLD_BUILD names the build directory (default build/), COWFOLD_FIXTURES the cached images
(default build/fixtures/), and COWFOLD_SLOWDOWN multiplies every wait, for emulated machines.
COWFOLD_TEST_RUNTIME=gvisor makes that the runtime of every sandbox, and leaves out the tests in
gvisor/exceptions.txt. COWFOLD_TEST_SAMPLE=1 then keeps only those in gvisor/sample.txt.

    @every_identity                     # otherwise root; or @as_identity("user")
    @pytest.mark.images("debian")       # otherwise busybox; images() leaves the store unmade
    def test_python(cowfold):
        assert cowfold("run", "debian", "python3", "-c", "print(42)").stdout == "42\\n"
        assert cowfold.mcp("--default-image", "debian").sh("echo hi") == "hi\\n"

Each subject has a folder. Pytest imports a file by its bare name, so no two files may share one.

Each test has new network and mount namespaces, so start its servers in the test itself or in a
function-scoped fixture. It fails if it leaves a process, cgroup, mount or sandbox directory.
"""

import os
import signal

import pytest

pytest.register_assert_rewrite("harness")

from harness.identity import IDENTITIES  # noqa: E402
from harness.machine import Machine  # noqa: E402
from harness.runner import Cowfold  # noqa: E402
from harness.runtime import GVISOR, is_listed, read_list  # noqa: E402
from harness.session import Session  # noqa: E402


def pytest_configure():
    if os.geteuid() != 0:
        raise pytest.UsageError("the integration tests make namespaces and accounts: run as root")
    # A background job or nohup ignores these, and cowfold would leave them ignored.
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)


def pytest_collection_modifyitems(config, items):
    if not GVISOR:
        return
    exceptions = read_list("exceptions.txt")
    wanted = read_list("sample.txt") if os.environ.get("COWFOLD_TEST_SAMPLE") else ["*"]
    left_out = {item for item in items if is_listed(exceptions, item.path, item.name)
                or not is_listed(wanted, item.path, item.name)}
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]


def fail_skip_in_ci(report):
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"no test may be skipped in CI: {report.longrepr}"


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    fail_skip_in_ci((yield).get_result())


@pytest.hookimpl(hookwrapper=True)
def pytest_make_collect_report():
    fail_skip_in_ci((yield).get_result())


@pytest.fixture(scope="session", autouse=True)
def session():
    """What one pytest process keeps between tests: see harness.session."""
    with Session() as value:
        yield value


@pytest.fixture(autouse=True)
def machine(session):
    """The test's private network, /etc files and cgroups: see harness.machine."""
    with Machine(session) as value:
        yield value


@pytest.fixture
def tmp_path(machine):
    """As pytest's own, but every identity can read it."""
    return machine.mkdir("tmp")


@pytest.fixture
def identity(request):
    """Who runs cowfold: root, unless @every_identity or @as_identity says otherwise."""
    return IDENTITIES[getattr(request, "param", "root")]


@pytest.fixture
def cowfold(request, machine, identity):
    """Runs the built binary on a fresh store: see harness.runner."""
    marker = request.node.get_closest_marker("images")
    with Cowfold(machine, identity) as runner:
        runner.load_images(*(marker.args if marker else ["busybox"]))
        yield runner


@pytest.fixture
def server(cowfold):
    """A connected `cowfold mcp` whose default image is busybox: see harness.mcp."""
    return cowfold.mcp("--default-image", "busybox")


@pytest.fixture
def bulk_server(cowfold):
    """As `server`, for input with very many matches: ASan rereads all of it at every search."""
    cowfold.env["ASAN_OPTIONS"] += ":intercept_strstr=0:intercept_memmem=0"
    return cowfold.mcp("--default-image", "busybox")
