"""Other machines, as far as cowfold can tell: a real sshd, and a real Slurm with two nodes.

They share the test's network namespace. Each has its own host name, and its own disk at `local`.
The user's home is common to all.
"""

import contextlib
import os
import shlex
import socket
import subprocess
from pathlib import Path

from . import linux
from .runner import Cowfold
from .waiting import listens, settled, wait_until

SBIN = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}


class Via(Cowfold):
    """Starts cowfold with the command line `wrap(arguments)`, and otherwise as Cowfold does."""

    def __init__(self, fleet, wrap):
        super().__init__(fleet.machine, fleet.identity)
        self.env = fleet.env
        self.argv = lambda *args: self.identity.command(*wrap([str(arg) for arg in args]))


class Fleet(contextlib.ExitStack):
    """cowfold is installed on every node, and configured to keep its store on the node's disk."""

    def __init__(self, machine, identity):
        super().__init__()
        self.machine, self.identity = machine, identity
        self.dir = machine.mkdir("fleet")
        self.local = machine.mkdir("local", identity.uid)
        self.home = machine.mkdir(f"home/{identity.login}", identity.uid)
        self.env = {"HOME": str(self.home), "PATH": f"{machine.session.bin}:/usr/bin:/bin"}
        self.nodes = {}

    def __enter__(self):
        super().__enter__()
        for directory in ("/run", "/var/log"):
            linux.mount("tmpfs", directory, "tmpfs", options="mode=755")
        self.machine.write_etc("cowfold/config.json", f'{{"store": "{self.local}/store"}}')
        self.share_home()
        self.start()
        return self

    def daemon(self, *argv):
        with open(self.dir / "log", "ab") as log:
            process = subprocess.Popen(self.machine.cgroups.command([*map(str, argv)]), env=SBIN,
                                       stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        self.callback(process.wait)
        self.callback(process.kill)

    def share_home(self):
        """Serves the user's home through FUSE, which like NFS cannot hold overlay layers."""
        exported = self.home.rename(self.dir / "export")
        self.home.mkdir()
        self.daemon("bindfs", "-f", exported, self.home)
        wait_until(self.home.is_mount, "the home is mounted")
        self.callback(subprocess.run, ["umount", "--lazy", self.home], check=True)

    def add_node(self, name, address, *daemon):
        """Returns a runner for the node's store, as if one had logged in there."""
        self.machine.add_address(address, name)
        disk = self.machine.mkdir(f"disks/{name}", self.identity.uid)
        node = self.enter_context(Cowfold(self.machine, self.identity, disk / "store"))
        self.nodes[name] = node
        boot = 'hostname "$1" && mount --bind "$2" "$3" && shift 3 && exec "$@"'
        self.daemon("unshare", "--mount", "--uts", "sh", "-c", boot, "boot",
                    name, disk, self.local, *daemon)
        return node

    def via(self, wrap):
        return self.enter_context(Via(self, wrap))

    def client_entry(self, configuration):
        """Starts the server as an MCP client with this configuration would."""
        entry = configuration["mcpServers"]["cowfold"]
        return self.via(lambda _: [entry["command"], *entry["args"]])

    def sh(self, script, **run):
        """Returns the output of a script that the user runs at home."""
        done = subprocess.run(self.identity.command("sh", "-ec", script), env=self.env, text=True,
                              cwd=self.home, capture_output=True, timeout=120, **run)
        assert done.returncode == 0, done.stdout + done.stderr + self.log()
        return done.stdout

    def log(self):
        return (self.dir / "log").read_text(errors="replace")

    def processes(self):
        """Returns cowfold's own processes, and the sleepers that tests start in sandboxes."""
        return [process for process in self.machine.processes()
                if process.comm.startswith(("cowfold", "sleep"))]

    def wait_until_clean(self):
        left = settled(lambda: self.processes() + [
            path for node in self.nodes.values() for path in node.sandbox_dirs()], 30)
        assert not left, f"left behind: {left}\n{self.log()}"


class Ssh(Fleet):
    """`ssh worker` logs the user in to `node`, whose sshd gives up on a silent client in 3 s."""

    ADDRESS = "203.0.113.21"

    def start(self):
        self.sh("mkdir .ssh; ssh-keygen -q -t ed25519 -N '' -f .ssh/id_ed25519; "
                "cp .ssh/id_ed25519.pub .ssh/authorized_keys")
        key = self.dir / "host-key"
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
        (self.home / ".ssh/known_hosts").write_text(
            f"worker {key.with_suffix('.pub').read_text()}")
        # The test's accounts have no line in /etc/shadow, and /tmp is above their homes.
        self.machine.write_etc("shadow", f"{self.identity.login}:*:::::::\n")
        (self.dir / "sshd_config").write_text(f"""
            ListenAddress {self.ADDRESS}
            HostKey {key}
            StrictModes no
            ClientAliveInterval 1
            ClientAliveCountMax 3
            SetEnv PATH={self.env["PATH"]}""")
        os.mkdir("/run/sshd", 0o755)
        self.node = self.add_node("worker", self.ADDRESS,
                                  "/usr/sbin/sshd", "-D", "-e", "-f", self.dir / "sshd_config")
        wait_until(lambda: listens(self.ADDRESS, 22), "sshd listens")

    def remote(self, *options):
        """Runs cowfold as `ssh OPTIONS worker cowfold ...`."""
        return self.via(lambda args: ["ssh", *options, "worker", shlex.join(["cowfold", *args])])

    def unplug(self):
        """No packet passes from now on, so neither end is told."""
        subprocess.run(["ip", "address", "del", f"{self.ADDRESS}/32", "dev", "lo"], check=True)


class Slurm(Fleet):
    """A controller, and the nodes n1 and n2 with one processor each."""

    NODES = {"n1": "203.0.113.31", "n2": "203.0.113.32"}

    def start(self):
        self.machine.add_address("203.0.113.30", socket.gethostname())
        self._start_munge()
        self.env["SLURM_CONF"] = config = str(self.dir / "slurm.conf")
        Path(config).write_text(self._configuration())
        self.daemon("slurmctld", "-D", "-f", config)
        wait_until(lambda: listens("203.0.113.30", 6817), "slurmctld listens")
        for name, address in self.NODES.items():
            self.add_node(name, address, "slurmd", "-D", "-N", name, "-f", config)
        wait_until(lambda: self.sh("sinfo -h -N -o %t").split() == ["idle"] * 2,
                   "both nodes are up", 30)
        self.callback(self.wait_for_jobs)
        self.callback(self.sh, "scancel --me")

    def remote(self, *options):
        """Runs cowfold as `srun --unbuffered -n1 OPTIONS cowfold ...`."""
        return self.via(lambda args: ["srun", "--unbuffered", "-n1", *options, "cowfold", *args])

    def wait_for_jobs(self):
        wait_until(lambda: not self.sh("squeue -h") and not self.machine.processes("slurmstepd"),
                   "the queue is empty", 60)

    def _start_munge(self):
        os.mkdir("/run/munge", 0o755)
        key = self.dir / "munge.key"
        key.touch(0o600)
        key.write_bytes(os.urandom(128))
        self.daemon("munged", "--foreground", "--force", f"--key-file={key}",
                    f"--seed-file={self.dir}/munge.seed")
        wait_until(Path("/run/munge/munge.socket.2").exists, "munged listens")

    def _configuration(self):
        nodes = "".join(f"NodeName={name} NodeAddr={address} Port={6818 + number} CPUs=1\n"
                        for number, (name, address) in enumerate(self.NODES.items()))
        return f"""
ClusterName=test
SlurmctldHost={socket.gethostname().split(".")[0]}(203.0.113.30)
StateSaveLocation={self.dir}/state
SlurmdSpoolDir={self.dir}/spool-%n
SlurmdPidFile=/run/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
{nodes}PartitionName=all Nodes=ALL Default=YES State=UP
"""
