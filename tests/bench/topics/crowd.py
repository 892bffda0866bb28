"""What a create, a command and a run cost with 1,000 sandboxes alive, under 1,024 descriptors."""

import resource
import time

from measure import command, timed
from peers import Server

CROWD = 1000


def costs(bench, cowfold, server, first):
    def create():
        made = []
        elapsed = timed(lambda: made.append(server.create()))
        server.destroy(made[0])
        return elapsed

    calls = {"MCP create": create, "MCP execute": lambda: timed(server.execute, first)}
    # Apart, since a run is still being cleaned up after when the next sample begins.
    runs = {"cowfold run": command(cowfold.binary, "run", "busybox", "true", env=cowfold.env)}
    return {**bench.sample(calls, rounds=150, pause=0.02),
            **bench.sample(runs, rounds=150, pause=0.02)}


def run(bench):
    cowfold = bench.cowfold("busybox")
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, limit[1]))
    server = Server(cowfold)
    resource.setrlimit(resource.RLIMIT_NOFILE, limit)
    first = server.create()
    alone = costs(bench, cowfold, server, first)
    crowd = [server.create() for _ in range(CROWD - 1)]
    time.sleep(2)
    crowded = costs(bench, cowfold, server, first)
    for job in alone:
        bench.report(job, {"one alive": alone[job], f"{CROWD} alive": crowded[job]})
    for sandbox in crowd:
        server.destroy(sandbox)
    server.close()
