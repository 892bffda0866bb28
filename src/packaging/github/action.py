"""The three steps of action.yml: setup, run and cleanup. See cowfold-ci(7)."""

from __future__ import annotations

import os
import re
import secrets
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[3]
# By name, since a workflow may have put GITHUB_TOKEN beside them.
VARIABLES = ["CI", *(f"GITHUB_{name}" for name in """ACTIONS BASE_REF EVENT_NAME HEAD_REF JOB REF
    REF_NAME REPOSITORY RUN_ATTEMPT RUN_ID RUN_NUMBER SHA""".split())]
LONGEST_JOB = "120h"  # GitHub's limit. Services whose runner was killed go after this long.
FAILED = 125


class BadInput(Exception):
    pass


def given(name: str) -> str:
    return os.environ.get(f"COWFOLD_ACTION_{name}", "").lstrip("\ufeff").replace("\r\n", "\n")


def append(variable: str, line: str) -> None:
    with open(os.environ[variable], "a") as file:
        print(line, file=file)


def lines(name: str) -> list[str]:
    """Returns an input's lines, less comments and blanks. A backslash continues one."""
    found = map(str.strip, given(name).replace("\\\n", " ").split("\n"))
    return [line for line in found if line and not line.startswith("#")]


def words(line: str, where: str) -> list[str]:
    try:
        return shlex.split(line)
    except ValueError as error:
        raise BadInput(f"cannot read {where}: {error}. Quote its words as in a shell.") from None


def read_services() -> dict[str, list[str]]:
    services: dict[str, list[str]] = {}
    for number, line in enumerate(lines("SERVICES"), 1):
        match = re.fullmatch(r"(\w[\w.-]*):\s+(.+)", line, re.ASCII)
        if not match:
            raise BadInput(f"service {number} is not `NAME: [OPTION...] IMAGE [COMMAND...]`. "
                           "To continue a line, end it with a backslash.")
        if match[1] in services:
            raise BadInput(f"two services are called {match[1]}. Rename one.")
        services[match[1]] = words(match[2], f"the service {match[1]}")
    return services


def setup() -> int:
    job = f"action-{secrets.token_hex(6)}"
    temporary = Path(os.environ["RUNNER_TEMP"])
    if not shutil.which("cowfold"):
        prefix = temporary / "cowfold"
        if status := subprocess.call(["make", "-s", "-C", SOURCE, f"-j{os.cpu_count()}", "setup",
                                      "install", f"PREFIX={prefix}"], stdin=subprocess.DEVNULL):
            return status
        append("GITHUB_PATH", str(prefix / "bin"))
    append("GITHUB_OUTPUT", f"job={job}")
    append("GITHUB_OUTPUT", f"report={temporary / job}.json")
    return 0


def start(*arguments: str, quiet: bool = False) -> subprocess.Popen[bytes]:
    """Everything goes to standard output, where the runner keeps it in order."""
    return subprocess.Popen(["cowfold", *arguments], stdin=subprocess.DEVNULL, stderr=sys.stdout,
                            stdout=subprocess.DEVNULL if quiet else None)


def finish(*children: subprocess.Popen[bytes]) -> int:
    """Returns the first failure. The runner cancels a step by signalling only this process."""
    def forward(number: int, _frame: object) -> None:
        for child in children:
            child.send_signal(number)

    before = {number: signal.signal(number, forward) for number in (signal.SIGINT, signal.SIGTERM)}
    statuses = [child.wait() for child in children]
    for number, handler in before.items():
        signal.signal(number, handler)
    return next((status if status > 0 else 128 - status for status in statuses if status), 0)


def run_job(services: dict[str, list[str]], options: list[str]) -> int:
    job = given("JOB")
    member = ["--network", job] if services else []
    if services and finish(start("network", "create", job, quiet=True)):
        return FAILED
    # A service could relay for the script, so it reaches nothing that its own line does not allow.
    if finish(*(start("run", "--detach", "--wait", "--name", f"{job}-{number}", "--label",
                      f"cowfold-action={job}", "--ttl", LONGEST_JOB, *member, "--network-alias",
                      name, "--network", "allowlist", *arguments, quiet=True)
                for number, (name, arguments) in enumerate(services.items()))):
        return FAILED
    status = finish(start("run", "--project", os.environ["GITHUB_WORKSPACE"], *member,
                          "--report", given("REPORT"), *(f"--env={name}" for name in VARIABLES),
                          "--entrypoint", "sh", *options, given("IMAGE").strip() or "host",
                          "--", "-ec", given("RUN")))
    for number, name in enumerate(services if status else []):
        print(f"\nThe last output of the service {name}:", flush=True)
        finish(start("logs", "--tail", "50", f"{job}-{number}"))
    return status


def run() -> int:
    services = read_services()
    options = [word for line in lines("OPTIONS") for word in words(line, "`options`")]
    if not given("RUN").strip():
        raise BadInput("`run` is empty, and services last only as long as its script. Give one.")
    if given("IMAGE").strip().startswith("-"):
        raise BadInput("`image` is an option. Put that in `options`.")
    # Otherwise the runner would obey what a sandbox prints, such as ::add-mask::.
    token = secrets.token_hex(16)
    print(f"::stop-commands::{token}", flush=True)
    try:
        return run_job(services, options)
    finally:
        print(f"\n::{token}::", flush=True)


def cleanup() -> int:
    job = given("JOB")
    return (finish(start("gc", "--label", f"cowfold-action={job}", quiet=True))
            or finish(start("network", "rm", "--force", job, quiet=True)))


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        sys.exit({"setup": setup, "run": run, "cleanup": cleanup}[sys.argv[1]]())
    except (BadInput, OSError) as problem:
        print(f"::error::cowfold: {problem}")
        sys.exit(FAILED)
