"""Other projects' test suites, on the integration tests' harness. See compat.mk."""

pytest_plugins = ["integration.conftest"]


def pytest_terminal_summary(terminalreporter):
    reports = terminalreporter.getreports("passed") + terminalreporter.getreports("failed")
    ran = sum(number for report in reports for _, number in report.user_properties)
    terminalreporter.line(f"{ran} of CPython's tests ran")
