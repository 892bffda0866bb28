"""A cold pull of the Debian image from a registry on loopback."""

import os
import subprocess

from harness.engine import Engine
from harness.registry import Registry
from measure import command


def run(bench):
    registry = bench.enter_context(Registry(bench.machine))
    docker = bench.enter_context(Engine(bench.machine))
    cowfold = bench.cowfold()
    image = f"{registry.address}/debian:latest"
    subprocess.run(["skopeo", "--insecure-policy", "copy", "--quiet", "--dest-tls-verify=false",
                    f"oci-archive:{bench.machine.session.archive('debian')}", f"docker://{image}"],
                   check=True)

    def cold(pull, remove):
        def contender():
            os.sync()
            time = pull()
            remove()
            return time
        return contender

    bench.compare("Cold pull of the Debian image", rounds=7, contenders={
        "cowfold image pull": cold(
            command(cowfold.binary, "image", "pull", "--quiet", image, env=cowfold.env),
            lambda: cowfold("image", "rm", image)),
        "docker pull": cold(command("docker", "--host", docker.host, "pull", "--quiet", image),
                            lambda: docker.request("DELETE", f"/images/{image}")),
    })
