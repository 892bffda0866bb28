"""TCP through the gateway beside slirp4netns and pasta, and what a network adds to a start."""

import itertools
import subprocess
from functools import partial
from pathlib import Path

from harness import wait_until
from harness.internet import OTHER_SERVER, SERVER, Internet, ip
from measure import command

ROUNDS = 25
PORTS = itertools.count(5201)


def start(bench, *argv, **popen):
    process = subprocess.Popen(list(map(str, argv)), **popen)
    bench.callback(process.communicate)
    bench.callback(process.kill)
    return process


def behind(bench, *peer):
    """Starts a peer for a new namespace, and returns the prefix that runs a command there."""
    holder = start(bench, "unshare", "--map-root-user", "--net", "sleep", "1h")
    namespace = f"/proc/{holder.pid}/ns/net"
    wait_until(lambda: Path(f"/proc/{holder.pid}/comm").read_text() == "sleep\n", "it unshares")
    start(bench, *(word.format(holder.pid) for word in peer), stdout=subprocess.DEVNULL,
          stderr=subprocess.DEVNULL)
    routes = Path(f"/proc/{holder.pid}/net/route")
    wait_until(lambda: "\t00000000\t" in routes.read_text(), f"{peer[0]} has made a route")
    return ["nsenter", f"--net={namespace}"]


def rate(internet, load, argv, env):
    """Takes one sample, or None if a peer drops a connection or stalls.

    The server and its port are new, so that no sample meets the sockets that another has left.
    """
    where = [SERVER, str(next(PORTS))]
    with internet.outside():
        server = subprocess.Popen([load, "serve", *where], stdout=subprocess.PIPE)
    with server:
        try:
            server.stdout.read(1)
            return float(subprocess.check_output([*argv, *where], env=env))
        except subprocess.CalledProcessError:
            if argv[0] != "nsenter":
                raise
        finally:
            server.kill()


def compare_rates(bench, title, unit, scale, contenders):
    taken = bench.sample(contenders, ROUNDS)
    bench.report(title, {name: [each / scale for each in rates if each]
                         for name, rates in taken.items() if any(rates)}, unit)
    for name, rates in taken.items():
        if None in rates:
            print(f"  {name} failed {rates.count(None)} of {len(rates)} times")


def run(bench):
    cowfold = bench.cowfold("busybox")
    bench.compare("Start and exit, never connecting", rounds=500, pause=0.03, contenders={
        f"--network {mode}": command(cowfold.binary, "run", "--network", mode, "busybox", "true",
                                     env=cowfold.env) for mode in ("none", "public")})

    internet = bench.enter_context(Internet(bench.machine))
    ip(f"route add default via {OTHER_SERVER}")  # which pasta copies; it leads nowhere
    load = bench.machine.dir / "load"
    subprocess.run(["cc", "-O2", "-o", load, Path(__file__).with_name("network_load.c")],
                   check=True)
    sandbox = cowfold.create(image="host")
    cowfold.exec(sandbox, "cat > /tmp/load; chmod +x /tmp/load", "-i", input=load.read_bytes())
    clients = {
        "cowfold": [cowfold.binary, "exec", sandbox, "/tmp/load"],
        "slirp4netns, MTU 65520": [*behind(bench, "slirp4netns", "--configure", "--mtu=65520",
                                           "{}", "tap0"), load],
        "pasta": [*behind(bench, "pasta", "--foreground", "--config-net", "--runas", "0",
                          "-t", "none", "-u", "none", "-T", "none", "-U", "none", "{}"), load],
        "no sandbox": [load],
    }
    for title, test, unit, scale in [("One TCP stream, inward", "download", "MB/s", 1e6),
                                     ("Connect, ask, answer and close", "connect", "conn/s", 1),
                                     ("One TCP stream, outward", "upload", "MB/s", 1e6)]:
        compare_rates(bench, title, unit, scale, {
            name: partial(rate, internet, load, [*argv, test], cowfold.env)
            for name, argv in clients.items()})
