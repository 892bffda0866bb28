"""From a Dockerfile, through a real registry with a password, to a container of Docker's."""

import json
import subprocess
from pathlib import Path

import pytest

from harness.archives import busybox_layer
from harness.engine import Builder
from harness.identity import as_identity
from harness.machine import Machine
from harness.registry import Registry
from harness.runner import Cowfold

pytestmark = pytest.mark.images()
PASSWORD = "pass:word"
DOCKERFILE = """
FROM {base}
RUN rm /bin/vi && echo built >/made && chown nobody /made && chmod 600 /made
WORKDIR /app
COPY --chmod=755 show .
ENV WORD=hello
USER nobody
ENTRYPOINT ["./show"]
CMD ["world"]
"""
SHOW = '#!/bin/sh\necho "$WORD $1" "$(id -un)" "$PWD" "$(cat /made)" /bin/v[i]\n'


@as_identity("user")
def test_docker_runs_what_was_built_and_pushed(cowfold: Cowfold, machine: Machine,
                                               tmp_path: Path) -> None:
    def docker(*args: str, password: str = "") -> subprocess.CompletedProcess:
        return subprocess.run([*engine.client, *args], env=engine.env, input=password,
                              capture_output=True, text=True)

    def layers(name: str) -> list[str]:
        return [layer["digest"] for layer in json.loads(subprocess.check_output([
            "skopeo", "inspect", "--raw", "--tls-verify=false", f"--creds=me:{PASSWORD}",
            f"docker://{name}"]))["layers"]]

    # The open registry shares its storage with the closed one, and is there only to fill it.
    with Registry(machine, "127.0.0.1:5001") as filler:
        filler.push("base:1", [busybox_layer()])
    subprocess.run(["htpasswd", "-BbcC4", tmp_path / "users", "me", PASSWORD], check=True,
                   capture_output=True)
    auth = {"htpasswd": {"realm": "test", "path": str(tmp_path / "users")}}
    with Registry(machine, auth=auth) as registry:
        base, app = f"{registry.address}/base:1", f"{registry.address}/team/app:1"
        login = "login", "-u", "me", "--password-stdin", registry.address
        (tmp_path / "context").mkdir()
        (tmp_path / "context/Dockerfile").write_text(DOCKERFILE.format(base=base))
        (tmp_path / "context/show").write_text(SHOW)
        cowfold(*login, input=PASSWORD)
        cowfold("build", "-t", "app", tmp_path / "context")
        cowfold("tag", "app", app)
        pushed = cowfold("push", app).stdout.strip()
        assert layers(app)[:1] == layers(base)
        expected = "hello world nobody /app built /bin/v[i]\n"
        assert cowfold("run", app).stdout == expected

        with Builder(machine) as engine:
            assert "no basic auth credentials" in docker("pull", app).stderr
            assert docker(*login, password=PASSWORD).returncode == 0
            done = docker("run", "--rm", "--network=none", pushed)
            assert (done.returncode, done.stdout) == (0, expected), done.stderr
