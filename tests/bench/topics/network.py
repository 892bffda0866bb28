"""TCP through the gateway beside slirp4netns and pasta, and what a network adds to a start."""

import subprocess
from pathlib import Path

from harness import wait_until
from harness.internet import OTHER_SERVER, SERVER, Internet, ip
from measure import command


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


def compare_rates(bench, title, unit, scale, commands, env):
    """A peer that drops a connection or stalls leaves the table, which says so."""
    failed = set()

    def rate(name):
        try:
            if name not in failed:
                return float(subprocess.check_output(commands[name], env=env, timeout=15)) / scale
        except subprocess.SubprocessError:
            if commands[name][0] != "nsenter":
                raise
            failed.add(name)

    samples = bench.sample({name: lambda name=name: rate(name) for name in commands}, rounds=5)
    bench.report(title, {name: samples[name] for name in samples if name not in failed}, unit)
    for name in failed:
        print(f"  {name} failed, and has no result")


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
    with internet.outside():
        start(bench, load, "serve", SERVER, stdout=subprocess.PIPE).stdout.read(1)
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
        commands = {name: [*argv, test, SERVER] for name, argv in clients.items()}
        compare_rates(bench, title, unit, scale, commands, cowfold.env)
