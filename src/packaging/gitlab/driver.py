#!/usr/bin/python3 -I
"""A driver for GitLab Runner's custom executor. See cowfold-ci(7).

A job gets a private network, a volume for /builds, a sandbox for its own scripts, one for the
runner's scripts, and one for each service. The command line is the operator's. The job's author
chooses images, aliases, commands and variables, so none of those may become an option, a path of
the host, or a variable of cowfold's own.
"""

from __future__ import annotations

import argparse
import base64
import hashlib
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

HERE = Path(__file__).resolve().parent
COWFOLD = HERE / "cowfold" if (HERE / "cowfold").is_file() else HERE.parents[1] / "bin/cowfold"
RUNNER_STAGES = re.compile(r"prepare_script|get_sources|clear_worktree|(restore|archive)_cache.*|"
                           r"(download|upload)_artifacts.*|cleanup_file_variables")
SHELL = "if command -v bash >/dev/null; then exec bash; fi; exec sh"
MOST_SERVICES = 16
ALIAS = re.compile(r"\w[\w.-]{0,62}", re.ASCII)

Json = dict[str, Any]


class JobError(Exception):
    """A fault of the job's, which trying again will not mend."""


def cowfold(*arguments: str) -> None:
    subprocess.run([COWFOLD, *arguments], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL,
                   check=True)


def expand(text: str, variables: dict[str, str]) -> str:
    return re.sub(r"\$(?:(\$)|(\w+)|\{(\w+)\})",
                  lambda match: match[1] or variables.get(match[2] or match[3], ""), text)


class Job:
    """From the job response, because a job can override any CUSTOM_ENV_ variable."""

    def __init__(self) -> None:
        self.response: Json = json.loads(Path(os.environ["JOB_RESPONSE_FILE"]).read_bytes())
        self.server = urlsplit(self.response["git_info"]["repo_url"])
        site = hashlib.sha256(self.server.netloc.rpartition("@")[2].encode()).hexdigest()[:8]
        self.name = f"gitlab-{site}-{self.response['id']:d}"
        self.variables = {key.removeprefix("CUSTOM_ENV_"): value
                          for key, value in os.environ.items() if key.startswith("CUSTOM_ENV_")}
        protected = "-protected" if self.is_protected() else ""
        self.cache = f"gitlab-{site}-cache-{self.response['job_info']['project_id']:d}{protected}"

    def is_protected(self) -> bool:
        """Before GitLab 18.3 only a variable says so, and the server's value precedes the job's."""
        stated = self.response["git_info"].get("protected")
        values = (each["value"] for each in self.response.get("variables") or []
                  if each["key"] == "CI_COMMIT_REF_PROTECTED")
        return next(values, None) == "true" if stated is None else stated is True

    def member(self, role: str) -> list[str]:
        """The options of every sandbox. The time limit is for a runner that dies."""
        return ["--name", f"{self.name}-{role}", "--label", f"cowfold-gitlab={self.name}",
                "--ttl", str(self.response["runner_info"]["timeout"] + 3600)]

    def pull_options(self, image: str, scratch: Path) -> list[str]:
        """Always asks the registry, or one project could use what another's login has pulled."""
        for login in self.response.get("credentials") or []:
            if login["type"] == "registry" and image.startswith(f"{login['url']}/"):
                auth = base64.b64encode(f"{login['username']}:{login['password']}".encode())
                with tempfile.NamedTemporaryFile("w", dir=scratch, delete=False) as file:
                    json.dump({"auths": {login["url"]: {"auth": auth.decode()}}}, file)
                return ["--pull", "always", "--auth-file", file.name]
        return ["--pull", "always"]

    def service_variables(self, service: Json) -> list[str]:
        """As with GitLab's Docker executor, a service gets no secret of the project's settings."""
        public = {each["key"]: each.get("public") and not each.get("file")
                  for each in self.response.get("variables") or []}
        values = {key: value for key, value in self.variables.items() if public.get(key)}
        values.update({each["key"]: each["value"] if each.get("raw")
                       else expand(each["value"], values)
                       for each in service.get("variables") or []})
        return [f"--env={key}={value}" for key, value in values.items()
                if re.fullmatch(r"[A-Za-z_]\w*", key, re.ASCII)]


def from_registry(image: str) -> str:
    """The prefix keeps a name from meaning an option, a file, a snapshot or the host."""
    return f"docker://{image}"


def aliases(image: str, service: Json) -> list[str]:
    """Those that the job gives, and the two that GitLab derives from the image's name."""
    path = re.sub(r":[^/]*", "", image.partition("@")[0])
    derived = [path.replace("/", "__"), path.replace("/", "-")]
    given = (service.get("alias") or "").replace(",", " ").split()
    for alias in given:
        if not ALIAS.fullmatch(alias):
            raise JobError(f"the alias {alias!r} is not a host name. Use up to 63 letters, "
                           "digits, dots, dashes and underscores.")
    return list(dict.fromkeys([*given, *filter(ALIAS.fullmatch, derived)]))


def service_command(job: Job, number: int, options: list[str], scratch: Path) -> list[str]:
    service = job.response["services"][number]
    image = expand(service["name"], job.variables)
    entrypoint = service.get("entrypoint") or []
    # The check first runs when a port of the image listens, which is what GitLab waits for.
    return ["run", "--detach", "--wait", "--wait-timeout", "30s", "--health-cmd", "true",
            "--health-interval", "1h", *job.member(f"service{number}"), "--network", job.name,
            *(f"--network-alias={alias}" for alias in aliases(image, service)),
            "--network", "allowlist", *job.pull_options(image, scratch),
            *job.service_variables(service), *(f"--entrypoint={word}" for word in entrypoint[:1]),
            *options, from_registry(image), "--", *entrypoint[1:], *(service.get("command") or [])]


def start_services(job: Job, options: list[str], scratch: Path) -> None:
    count = len(job.response.get("services") or [])
    if count > MOST_SERVICES:
        raise JobError(f"a job can have {MOST_SERVICES} services, not {count}. Split it.")
    commands = [service_command(job, number, options, scratch) for number in range(count)]
    starts = [subprocess.Popen([COWFOLD, *command], stdin=subprocess.DEVNULL,
                               stdout=subprocess.PIPE) for command in commands]
    made = [start.communicate()[0] for start in starts]
    for number, (start, sandbox) in enumerate(zip(starts, made), 1):
        if not sandbox:
            raise subprocess.CalledProcessError(start.returncode, "run")
        if start.returncode:
            print(f"cowfold-gitlab: warning: service {number} is not ready, and the job goes on",
                  file=sys.stderr)


def config(_job: Job, _given: argparse.Namespace) -> None:
    print(json.dumps({"builds_dir": "/builds", "cache_dir": "/cache",
                      "builds_dir_is_shared": False, "driver": {"name": "cowfold"}}))


def prepare(job: Job, given: argparse.Namespace) -> None:
    image = expand((job.response.get("image") or {}).get("name") or "", job.variables)
    if not image and not given.default_image:
        raise JobError("the job names no image. Give it `image:`, or the runner --default-image.")
    cleanup(job, given)  # the runner tries this stage three times
    for kind in "network", "volume":
        cowfold(kind, "create", "--label", f"cowfold-gitlab={job.name}", job.name)
    builds = ["--cache", f"{job.name}:/builds"]
    host = f"[{job.server.hostname}]" if ":" in str(job.server.hostname) else job.server.hostname
    cowfold("create", *job.member("helper"), *builds, "--cache", f"{job.cache}:/cache", "--allow",
            f"{host}:{job.server.port}" if job.server.port else str(host), *given.helper, "host")
    cowfold("exec", f"{job.name}-helper", "chmod", "777", "/builds")
    with tempfile.TemporaryDirectory(dir=Path(os.environ["JOB_RESPONSE_FILE"]).parent) as scratch:
        cowfold("create", *job.member("build"), *builds, "--network", job.name, "--network-alias",
                "build", *(job.pull_options(image, Path(scratch)) if image else []), *given.job,
                from_registry(image) if image else given.default_image)
        start_services(job, given.services, Path(scratch))


def run(job: Job, given: argparse.Namespace) -> None:
    runners = RUNNER_STAGES.fullmatch(given.stage)
    sandbox = f"{job.name}-{'helper' if runners else 'build'}"
    # The image's user, whoever that is, must be able to write in the checkout.
    shell = f"umask 0; {SHELL}" if runners else SHELL

    def cancel(number: int, _frame: object) -> None:
        """The shell would leave its children running, beside after_script."""
        cowfold("stop", sandbox)
        sys.exit(128 + number)

    signal.signal(signal.SIGTERM, cancel)
    with open(given.script, "rb") as script:
        status = subprocess.call([COWFOLD, "exec", "-i", sandbox, "--", "sh", "-c", shell],
                                 stdin=script)
    if status == 125:  # the script's own, if the sandbox is sound
        cowfold("exec", sandbox, "--", "sh", "-c", ":")
    if status:
        if path := os.environ.get("BUILD_EXIT_CODE_FILE"):
            Path(path).write_text(str(status if status > 0 else 128 - status))
        sys.exit(int(os.environ["BUILD_FAILURE_EXIT_CODE"]))


def cleanup(job: Job, _given: argparse.Namespace) -> None:
    cowfold("gc", "--label", f"cowfold-gitlab={job.name}")
    cowfold("network", "rm", "--force", job.name)
    cowfold("volume", "rm", "--force", job.name)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="cowfold-gitlab", description=__doc__.splitlines()[0])
    stages = parser.add_subparsers(required=True, metavar="config|prepare|run|cleanup")
    parsers = {}
    for stage in config, prepare, run, cleanup:
        parsers[stage] = stages.add_parser(stage.__name__, allow_abbrev=False)
        parsers[stage].set_defaults(act=stage)
    parsers[prepare].add_argument("--default-image", help="the image of a job that names none")
    for role, whose in [("job", "the job's sandbox"), ("services", "each service"),
                        ("helper", "the sandbox that fetches sources and uploads artifacts")]:
        parsers[prepare].add_argument(f"--{role}", type=shlex.split, action="extend", default=[],
                                      metavar="OPTIONS", help=f"cowfold's options for {whose}")
    parsers[run].add_argument("script")
    parsers[run].add_argument("stage")
    return parser.parse_args()


def main() -> None:
    given = parse_arguments()
    if "JOB_RESPONSE_FILE" not in os.environ:
        sys.exit("cowfold-gitlab: JOB_RESPONSE_FILE is not set. GitLab Runner calls this program: "
                 "see cowfold-ci(7).")
    try:
        given.act(Job(), given)
    except JobError as error:
        print(f"cowfold-gitlab: {error}", file=sys.stderr)
        sys.exit(int(os.environ["BUILD_FAILURE_EXIT_CODE"]))
    except (subprocess.CalledProcessError, OSError, ValueError, KeyError) as error:
        if not isinstance(error, subprocess.CalledProcessError):  # then cowfold has said why
            print(f"cowfold-gitlab: cannot run the job: {type(error).__name__}: {error}",
                  file=sys.stderr)
        sys.exit(int(os.environ["SYSTEM_FAILURE_EXIT_CODE"]))


if __name__ == "__main__":
    main()
