"""What a sandbox can see and reach, tried against canaries that each test makes."""

import fcntl
import os
import signal
import socket
import stat
import subprocess
import termios
from pathlib import Path

import pytest

from harness import SLOWDOWN, as_identity, every_identity, wait_until
from harness.archives import busybox_layer, layer, oci_archive, symlink, whiteout
from harness.runtime import GVISOR

NAMESPACES = ["user", "pid", "mnt", "net", "ipc", "uts", "cgroup"]
# CHOWN DAC_OVERRIDE FOWNER FSETID KILL SETGID SETUID SETPCAP NET_BIND_SERVICE SYS_CHROOT SETFCAP
CAPABILITIES = f"{sum(1 << bit for bit in [0, 1, 3, 4, 5, 6, 7, 8, 10, 18, 31]):016x}"
NOTHING = "0" * 16
MASKED = ["/proc/acpi", "/proc/asound", "/proc/interrupts", "/proc/kcore", "/proc/keys",
          "/proc/latency_stats", "/proc/sched_debug", "/proc/scsi", "/proc/timer_list",
          "/proc/timer_stats", "/sys/devices/virtual/powercap", "/sys/firmware"]
READ_ONLY = ["/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger", "/sys"]


def parse_status(text):
    return {key: value.split() for key, value in (line.split(":", 1) for line in text.splitlines())}


def host_status(process):
    return parse_status(Path(f"/proc/{process.pid}/status").read_text())


def start_sleeper(cowfold, **popen):
    cowfold.spawn("run", "busybox", "sleep", "600", **popen)
    return wait_until(lambda: cowfold.machine.running("sleep", "600"), "the command runs")[0]


@every_identity
def test_every_namespace_is_new(cowfold):
    inside = cowfold.sh("".join(f"readlink /proc/self/ns/{kind};" for kind in NAMESPACES)).split()
    outside = [os.readlink(f"/proc/thread-self/ns/{kind}") for kind in NAMESPACES]
    assert len(inside) == len(NAMESPACES) and not set(inside) & set(outside)


@every_identity
def test_only_its_own_processes_and_cgroups_show(cowfold):
    assert set(cowfold.sh("cat /proc/[0-9]*/comm").split()) <= {"cowfold-init", "sh", "cat"}
    assert "test-" not in cowfold.sh("cat /proc/self/cgroup")


@every_identity
def test_root_inside_is_not_root_outside(cowfold, identity):
    sleeper = start_sleeper(cowfold, extra_groups=[0, 4])
    status = host_status(sleeper)
    assert "0" not in status["Uid"] + status["Gid"] + status["Groups"]
    for name in ["uid_map", "gid_map"]:
        rows = [[int(number) for number in line.split()]
                for line in Path(f"/proc/{sleeper.pid}/{name}").read_text().splitlines()]
        if identity.name == "root":
            assert all(outside >= 65536 for _, outside, _ in rows)
        else:
            extra = [[1, identity.subids.start, len(identity.subids)]] if identity.subids else []
            assert [row[:2] for row in rows] == [[0, identity.uid], *(row[:2] for row in extra)]


@pytest.mark.images()
def test_roots_range_avoids_the_subuids_of_users(cowfold, machine):
    def root_outside(store):
        return int(cowfold.sh("cat /proc/self/uid_map", "--store", store, image="host").split()[1])

    usual = root_outside(cowfold.home / "first")
    for name in ["subuid", "subgid"]:
        machine.write_etc(name, f"ranged:{usual - 10}:65536\n")
    moved = root_outside(cowfold.home / "second")
    assert moved + 65536 <= usual - 10 or moved >= usual - 10 + 65536


@as_identity("user")
@pytest.mark.images()
def test_subuid_may_hold_numbers_and_several_ranges(cowfold, machine, identity):
    for name in ["subuid", "subgid"]:
        machine.write_etc(name, f"other:100000:65536\n{identity.uid}:400000:1000\n"
                                f"{identity.login}:500000:65536\n")
    script = "touch /f; chown 65534:65534 /f; stat -c %u:%g /f"
    assert cowfold.sh(script, image="host") == "65534:65534\n"


@every_identity
def test_privileges_agree_across_entry_points(cowfold):
    def careless_caller():
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
        signal.signal(signal.SIGUSR2, signal.SIG_IGN)

    command = ["cat", "/proc/self/status"]
    sandbox = cowfold("create", "busybox", preexec_fn=careless_caller).stdout.strip()
    expected = {"CapEff": [CAPABILITIES], "CapPrm": [CAPABILITIES], "CapBnd": [CAPABILITIES],
                "CapInh": [NOTHING], "CapAmb": [NOTHING], "NoNewPrivs": ["1"], "Seccomp": ["2"],
                "SigBlk": [NOTHING], "SigIgn": [NOTHING], "Uid": ["0"] * 4, "Gid": ["0"] * 4}
    if GVISOR:
        expected = {key: expected[key] for key in "CapEff CapPrm CapBnd CapInh Seccomp Uid".split()}
    for text in [
        cowfold("run", "busybox", *command, preexec_fn=careless_caller).stdout,
        cowfold("run", "-t", "busybox", *command).stdout,
        cowfold("exec", sandbox, *command).stdout,
        cowfold.mcp("--default-image", "busybox").sh("exec cat /proc/self/status"),
    ]:
        status = parse_status(text)
        assert {key: status[key] for key in expected} == expected


def test_another_user_has_no_capabilities_and_cannot_gain_them(cowfold):
    sandbox = cowfold.create(image="host")
    cowfold.exec(sandbox, "cp /usr/bin/cat /cat && chmod 4755 /cat")
    status = parse_status(cowfold.exec(sandbox, "/cat /proc/self/status", "-u", "1000"))
    assert (status["Uid"], status["CapPrm"]) == (["1000"] * 4, [NOTHING])


@every_identity
def test_init_shows_nothing_of_the_host(cowfold, machine):
    sandbox = cowfold("create", "busybox", env={"CANARY": "host-secret"}).stdout.strip()
    script = """cat /proc/[0-9]*/cmdline /proc/[0-9]*/environ /proc/1/maps /proc/1/mountinfo
        ls -l /proc/1/ /proc/1/fd/; true"""
    seen = cowfold.exec(sandbox, script)
    assert "cowfold-init" in seen
    assert "host-secret" not in seen and str(machine.session.dir) not in seen

    inits = machine.processes("cowfold-init")
    assert len(inits) == 1 + GVISOR  # the supervisor is a process of its own there
    for init in inits:
        assert Path(f"/proc/{init.pid}/environ").read_bytes() == b""
        assert os.readlink(f"/proc/{init.pid}/exe").startswith("/memfd:")
        with open(f"/proc/{init.pid}/exe", "rb") as binary:
            assert fcntl.fcntl(binary, fcntl.F_GET_SEALS) & fcntl.F_SEAL_WRITE
        assert host_status(init)["Seccomp"] == ["2"]


@every_identity
def test_init_cannot_be_inspected_or_killed(cowfold):
    sandbox = cowfold.create()
    script = f"""for name in exe mem fd/3 root/bin/sh {'' if GVISOR else 'environ fd/0'}; do
            (exec </proc/1/$name) 2>/dev/null && echo opened $name
        done
        for name in KILL TERM INT HUP STOP SEGV; do kill -$name 1; done
        kill -KILL -1; echo tried"""
    assert cowfold.exec(sandbox, script) == "tried\n"
    assert cowfold.exec(sandbox, "echo alive") == "alive\n"


def test_a_working_directory_cannot_be_one_of_inits_descriptors(cowfold, machine):
    def reason(path):
        stderr = cowfold.refuse("exec", "-w", path, sandbox, "true", expect=125)
        cause = stderr.splitlines()[0]
        assert cause.startswith(f"cowfold: cannot enter the working directory '{path}': ")
        return cause.rpartition(": ")[2]

    sandbox = cowfold.create("-m", "64m")
    (init,) = machine.processes("cowfold-init")
    held = [int(name) for name in os.listdir(f"/proc/{init.pid}/fd")]
    # Such links are followed, so a descriptor of a directory would be entered.
    assert cowfold.exec(sandbox, "pwd -P", "-w", "/proc/self/root/tmp") == "/tmp\n"
    assert {reason(f"/proc/1/fd/{number}") for number in held} == {"Permission denied"}
    # A command's own descriptors come after those that it has from init.
    assert {reason(f"/proc/self/fd/{number}") for number in range(3, max(held) + 16)} == {
        "Not a directory", "No such file or directory"}


@every_identity
def test_a_command_holds_only_three_pipes_of_ours(cowfold, machine, tmp_path):
    with open(tmp_path / "canary", "w+") as canary:
        directory = os.open(tmp_path, os.O_RDONLY)
        sleeper = start_sleeper(cowfold, pass_fds=[canary.fileno(), directory],
                                stdin=canary, stdout=canary, stderr=canary)
        os.close(directory)
    assert sorted(os.listdir(f"/proc/{sleeper.pid}/fd")) == ["0", "1", "2"]
    for process in [sleeper, *machine.processes("cowfold-init")]:
        for link in Path(f"/proc/{process.pid}/fd").iterdir():
            assert not link.samefile(tmp_path / "canary") and not link.is_dir()


def test_a_keeper_holds_none_of_its_callers_descriptors(cowfold):
    reader, writer = os.pipe()
    cowfold("create", "busybox", pass_fds=[writer])
    os.close(writer)
    os.set_blocking(reader, False)
    with open(reader, "rb", buffering=0) as pipe:
        assert pipe.read() == b""


@pytest.mark.parametrize("options", [["-i"], ["-it"]])
def test_the_callers_terminal_stays_outside(cowfold, machine, options):
    master, terminal = os.openpty()
    with open(master, "rb", buffering=0), open(terminal, "rb", buffering=0):
        process = cowfold.spawn("run", *options, "busybox", "sleep", "600", stdin=terminal,
                                stdout=terminal, stderr=terminal, start_new_session=True,
                                preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0))
        (sleeper,) = wait_until(lambda: machine.running("sleep", "600"), "the command runs")
        for inside in [sleeper, *machine.processes("cowfold-init")]:
            assert os.getsid(inside.pid) != process.pid
            for link in Path(f"/proc/{inside.pid}/fd").iterdir():
                assert not os.path.samestat(link.stat(), os.fstat(terminal))
        process.terminate()
        process.wait(10 * SLOWDOWN)
        assert termios.tcgetattr(terminal)[3] & termios.ECHO, "the terminal was left raw"


@pytest.mark.guest
@as_identity("root", "user")
def test_mount_table(cowfold):
    rows = [line.split() for line in cowfold.sh("cat /proc/self/mountinfo").splitlines()]
    options = {row[4]: set(row[5].split(",")) for row in rows}
    kinds = {row[4]: row[row.index("-") + 1] for row in rows}
    assert kinds.items() >= {"/": "overlay", "/proc": "proc", "/sys": "sysfs", "/dev": "tmpfs",
                             "/dev/pts": "devpts"}.items()
    for path in ["/proc", "/sys"]:
        assert options[path] >= {"nosuid", "nodev", "noexec"}
    for path in filter(os.path.exists, READ_ONLY):
        assert "ro" in options[path], path
    for path in filter(os.path.exists, MASKED):
        assert kinds.get(path) in ("tmpfs", "devtmpfs"), path
    assert all(path == "/" or path.startswith(("/proc", "/sys", "/dev")) for path in options)
    assert not [row for row in rows if row[6].startswith(("shared:", "master:"))]


def test_masked_paths_are_empty_and_stay_masked(cowfold):
    script = f"""for path in {' '.join(MASKED)}; do
            umount $path; if [ -d $path ]; then ls $path; else head -c 9 $path; fi
        done 2>/dev/null
        echo canary 2>&1 >/proc/sys/kernel/domainname"""
    (line,) = cowfold.sh(script, expect=1).splitlines()
    assert line.endswith("Operation not permitted" if GVISOR else "Read-only file system")


@every_identity
def test_dev_has_what_programs_expect_and_no_more(cowfold):
    devices = cowfold.sh("find /dev/ -type b -o -type c -o -name ptmx").split()
    expected = {f"/dev/{name}" for name in "null zero full random urandom tty ptmx".split()}
    assert set(devices) - {"/dev/pts/ptmx", GVISOR and "/dev/fuse"} == expected
    script = """head -c 4 /dev/urandom | wc -c; head -c 2 /dev/zero | wc -c; echo x >/dev/null
        echo x 2>/dev/null >/dev/full || echo full; stat -c %a /dev/shm; ls /dev/fd/0
        mknod /tmp/zero c 1 5 2>/dev/null || echo refused"""
    assert cowfold.sh(script).split() == ["4", "2", "full", "1777", "/dev/fd/0", "refused"]


@every_identity
def test_the_hosts_files_are_out_of_reach(cowfold, tmp_path):
    (tmp_path / "canary").write_text("host-secret")
    script = f"""for root in / /../.. /proc/self/root /proc/self/cwd/.. /proc/1/root /proc/1/cwd; do
            cat $root{tmp_path}/canary
        done 2>/dev/null; echo end"""
    assert cowfold.sh(script) == "end\n"


def test_leaving_a_chroot_reaches_only_the_sandboxs_root(cowfold, tmp_path):
    (tmp_path / "canary").touch()
    script = f"""import os
os.chroot("/tmp")
os.chdir("../" * 30)
os.chroot(".")
print(os.path.exists("/usr/bin"), os.path.exists("{tmp_path}/canary"))"""
    assert cowfold("run", "host", "python3", "-c", script).stdout == "True False\n"


@as_identity("root", "user")
@pytest.mark.images()
@pytest.mark.parametrize("name", ["dev", "proc", "sys", "etc", "etc/hosts", "workspace"])
def test_a_linked_mount_point_leaves_the_outside_alone(cowfold, tmp_path, name):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "hosts").write_text("canary")
    outside.chmod(0o777)
    (outside / "hosts").chmod(0o666)
    target = outside / "hosts" if name == "etc/hosts" else outside
    layers = [busybox_layer(), layer(whiteout(name)), layer(symlink(name, target))]
    cowfold("image", "import", oci_archive(tmp_path / "linked.tar", layers), "linked")

    script = f"ls /dev/null /proc/version /sys/kernel >&2 || exit 9; cat /{name} /{name}/hosts"
    result = cowfold("run", "-w", "/workspace/made", "linked", "sh", "-c", script, expect=1)
    assert "/proc/version" in result.stderr and "canary" not in result.stdout
    assert os.listdir(outside) == ["hosts"] and (outside / "hosts").read_text() == "canary"
    assert stat.S_IMODE(outside.stat().st_mode) == 0o777 and outside.stat().st_uid == 0


@every_identity
def test_removal_follows_no_link(cowfold, identity, machine):
    outside = machine.mkdir("outside", identity.uid)
    (outside / "canary").touch()
    outside.chmod(0o777)
    cowfold.sh(f"ln -s {outside} /link; mkdir -p /a/b; ln -s {outside} /a/b/link; chmod 0 /a/b /a")
    cowfold.wait_until_clean()
    assert (outside / "canary").exists()


def test_a_very_deep_tree_is_removed(cowfold):
    script = "import os\nfor _ in range(1100): os.mkdir('deep'); os.chdir('deep')"
    cowfold("run", "host", "python3", "-c", script)
    cowfold.wait_until_clean()


@every_identity
def test_no_network_but_its_own_loopback(cowfold, machine):
    machine.add_address("203.0.113.5")
    with socket.create_server(("0.0.0.0", 8080)) as canary:
        script = """for host in 127.0.0.1 203.0.113.5; do nc -w 1 $host 8080 && echo reached; done
            echo inside >/tmp/index.html; httpd -p 80 -h /tmp; wget -qO- http://localhost/"""
        assert cowfold.sh(script, "--network", "none") == "inside\n"
        canary.setblocking(False)
        with pytest.raises(BlockingIOError):
            canary.accept()


def test_sandboxes_do_not_share_files_or_processes(cowfold):
    first, second = cowfold.create(), cowfold.create()
    cowfold.exec(first, "touch /mark /tmp/mark /dev/shm/mark mark; sleep 600 &")
    assert cowfold.exec(second, "ls /mark /tmp/mark /dev/shm/mark mark; pidof sleep; true") == ""


@as_identity("root", "user")
def test_the_store_is_closed_to_other_users(cowfold):
    cowfold.exec(cowfold.create(), "echo private >note")
    stranger = subprocess.run(["find", cowfold.store, "-mindepth", "1"], user=52002, group=52002,
                              extra_groups=[], cwd="/", capture_output=True, text=True)
    assert stranger.stdout == "" and "Permission denied" in stranger.stderr


# Only CAP_SYS_RESOURCE can make a protected caller. Containers often lack it; the guest has it.
if int(parse_status(Path("/proc/self/status").read_text())["CapEff"][0], 16) & 1 << 24:
    @pytest.mark.guest
    def test_workloads_do_not_inherit_oom_protection(cowfold):
        def protected_caller():
            Path("/proc/self/oom_score_adj").write_text("-500")

        assert cowfold.sh("cat /proc/self/oom_score_adj", preexec_fn=protected_caller) == "0\n"
