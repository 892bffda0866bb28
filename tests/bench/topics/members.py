"""TCP between two members of a private network, beside two containers on a Docker network."""

import itertools
import json
import subprocess
from functools import partial
from pathlib import Path

from harness.engine import Engine

ROUNDS = 25
PORTS = itertools.count(5201)


def rate(server, client, address, test, env):
    """Takes one sample, from a new server on a new port."""
    port = str(next(PORTS))
    serve = ["sh", "-c", f"echo $$ >/tmp/pid; exec /tmp/load serve 0.0.0.0 {port}"]
    with subprocess.Popen([*server, *serve], stdout=subprocess.PIPE, env=env) as serving:
        try:
            serving.stdout.read(1)
            return float(subprocess.check_output([*client, "/tmp/load", test, address, port],
                                                 env=env))
        finally:
            subprocess.run([*server, "sh", "-c", "kill $(cat /tmp/pid)"], env=env, check=True)


def run(bench):
    cowfold = bench.cowfold("busybox")
    load = bench.machine.dir / "load"
    subprocess.run(["cc", "-O2", "-static", "-o", load, Path(__file__).with_name("network_load.c")],
                   check=True)
    engine = bench.enter_context(Engine(bench.machine))
    engine.load(bench.machine.session.archive("busybox"), "busybox")
    docker = ["docker", "-H", engine.host]

    def call(*argv, **options):
        return subprocess.check_output(argv, env=cowfold.env, **options)

    for program in [cowfold.binary], docker:
        call(*program, "network", "create", "bench")
    for name in "server", "client":
        cowfold.create("--name", name, "--network", "bench")
        call(*docker, "run", "-d", "--name", name, "--network", "bench", "busybox", "sleep", "1h")
        bench.callback(call, *docker, "rm", "-f", name)
        for program in [cowfold.binary], docker:
            call(*program, "exec", "-i", name, "sh", "-c", "cat >/tmp/load; chmod +x /tmp/load",
                 input=load.read_bytes())

    ours = cowfold("network", "inspect", "bench").json()["members"][0]["address"]
    theirs = json.loads(call(*docker, "inspect", "server"))[0]["NetworkSettings"]["Networks"]
    peers = {"cowfold": ([cowfold.binary], ours), "Docker": (docker, theirs["bench"]["IPAddress"])}
    for title, test, unit, scale in [("One TCP stream between members", "download", "MB/s", 1e6),
                                     ("Connect, ask, answer and close", "connect", "conn/s", 1)]:
        taken = bench.sample({
            name: partial(rate, [*program, "exec", "server"], [*program, "exec", "client"], address,
                          test, cowfold.env) for name, (program, address) in peers.items()}, ROUNDS)
        bench.report(title, {name: [each / scale for each in rates]
                             for name, rates in taken.items()}, unit)
