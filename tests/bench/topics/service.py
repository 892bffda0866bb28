"""A pipeline's own cost: the same script, run by cowfold and by Docker."""

import subprocess
from functools import partial

from harness import services
from harness.engine import Engine
from measure import timed

ROUNDS = 20
# The wait is the usual loop, since Docker has no `run --wait` and its health checks are slower.
PIPELINE = """
"$@" network create ci
"$@" run -d --name cache --network ci redis:7
until "$@" exec cache redis-cli ping; do sleep 0.01; done
test "$("$@" run --rm --network ci redis:7 redis-cli -h cache ping)" = PONG
"$@" rm -f cache
"$@" network rm ci
"""


def run(bench):
    cowfold = bench.cowfold("redis:7")
    engine = bench.enter_context(Engine(bench.machine))
    engine.load(services.archive(bench.machine.session, "redis:7"), "redis")
    docker = ["docker", "-H", engine.host]
    subprocess.run([*docker, "tag", "redis", "redis:7"], env=cowfold.env, check=True)
    script = ["timeout", "60", "sh", "-ec", PIPELINE, "sh"]
    bench.compare("Start Redis, wait for it, run a client and clean up", rounds=ROUNDS, contenders={
        name: partial(timed, subprocess.run, [*script, *program], env=cowfold.env,
                      capture_output=True, check=True)
        for name, program in [("cowfold", [cowfold.binary]), ("Docker", docker)]})
