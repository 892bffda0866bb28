"""A private Docker daemon inside a test's namespaces, and a client of its Engine API."""

import contextlib
import http.client
import json
import os
import shutil
import socket
import subprocess

from . import linux
from .cgroups import ROOT
from .session import FIXTURES
from .waiting import wait_until


class Engine(contextlib.ExitStack):
    """`with Engine(machine) as docker: docker.request("GET", "/info")`. `host` is for -H."""

    def __init__(self, machine, settings=None):
        """`settings` adds to, or replaces, the keys of daemon.json."""
        super().__init__()
        self.settings = settings or {}
        self.machine = machine
        self.dir = machine.mkdir("docker")
        self.host = f"unix://{self.dir}/socket"
        self.cgroup = f"test-docker-{os.getpid()}"  # relative, so beneath the daemon's own
        self.env = dict(os.environ)

    def __enter__(self):
        super().__enter__()
        # Hides the sockets of any Docker that the machine runs, and keeps what this one writes.
        for directory in ("/run", "/opt"):
            linux.mount("tmpfs", directory, "tmpfs")
        config = self.dir / "daemon.json"
        config.write_text(json.dumps({
            "hosts": [self.host], "data-root": f"{self.dir}/data", "iptables": False,
            "ip6tables": False, "cgroup-parent": self.cgroup,
            "exec-opts": ["native.cgroupdriver=cgroupfs"], **self.settings,
        }))
        self.machine.write_etc("docker/daemon.json", "{}")
        with open(self.dir / "log", "wb") as log:
            daemon = subprocess.Popen(
                self.machine.cgroups.command(["dockerd", "--config-file", str(config)]),
                stdout=log, stderr=log, env=self.env)
        self.callback(self._remove_cgroups)
        self.callback(daemon.wait)
        self.callback(daemon.terminate)
        wait_until(lambda: self._answers(daemon), "dockerd answers", timeout=60)
        return self

    def request(self, method, path, body=None):
        """Returns the body of a request that must succeed. A dict is sent as JSON."""
        with contextlib.closing(http.client.HTTPConnection("docker")) as connection:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.connect(f"{self.dir}/socket")
            kind = "json" if isinstance(body, dict) else "x-tar"
            connection.request(method, path, json.dumps(body) if kind == "json" else body,
                               {"Content-Type": f"application/{kind}"})
            response = connection.getresponse()
            data = response.read()
        assert response.status < 300, f"{method} {path}: {data}"
        return data

    def load(self, archive, name):
        """Stores an OCI archive as `name`:latest."""
        converted = self.dir / f"{name}.tar"
        subprocess.run(["skopeo", "--insecure-policy", "copy", "--quiet", f"oci-archive:{archive}",
                        f"docker-archive:{converted}:{name}:latest"], check=True)
        self.request("POST", "/images/load", converted.read_bytes())

    def _answers(self, daemon):
        assert daemon.poll() is None, (self.dir / "log").read_text()
        with contextlib.suppress(OSError):
            return self.request("GET", "/_ping")

    def _remove_cgroups(self):
        for path, _, _ in os.walk(ROOT, topdown=False):
            if self.cgroup in path.split("/"):
                os.rmdir(path)


class Builder(Engine):
    """Debian 13's engine, whose BuildKit knows here-documents. Run `client` in `env`."""

    # BuildKit puts its steps at the top of the cgroup tree, whatever the daemon's settings say.
    RUNC = """#!/bin/sh
        for word; do
            [ "$last" != --bundle ] ||
                sed -i 's|"cgroupsPath":"/|"cgroupsPath":"|' "$word/config.json" || exit
            last=$word
        done
        PATH=${PATH#*:} exec runc "$@"
    """

    def __init__(self, machine):
        super().__init__(machine, {"userland-proxy": False})
        daemon, programs = FIXTURES / "engine/dockerd", machine.mkdir("docker/bin")
        assert daemon.exists(), f"{daemon} is missing: run `make engine`"
        (programs / "dockerd").symlink_to(daemon)
        (programs / "runc").write_text(self.RUNC)
        (programs / "runc").chmod(0o755)
        path = os.environ["PATH"]
        self.env = {"PATH": f"{programs}:{path}", "HOME": str(self.dir), "DOCKER_BUILDKIT": "1"}
        # The distribution's client comes with what it needs to speak to BuildKit.
        self.client = [shutil.which("docker", path=f"/usr/bin:{path}"), "--host", self.host]
