"""What holds gVisor in, what its limits mean, and what is left when it dies."""

import contextlib
import fcntl
import os
import re
import signal
from pathlib import Path

import pytest

from harness import as_identity, every_identity, wait_until
from harness.cgroups import limits_on
from harness.projects import Project, changes
from harness.runtime import on_gvisor
from harness.workloads import allocate, fork, forks_made

MIB = 1 << 20
KILLED = 128 + 9


@pytest.fixture
def limited(cowfold):
    if cowfold.identity.uid:
        cowfold.delegate_cgroups()
    return cowfold


def serve(cowfold, *options):
    return cowfold.mcp("--default-image", "busybox", *on_gvisor(cowfold), *options)


def parts(machine):
    """Returns the host's pids of runsc, its file server and its kernel."""
    found = {word: process.pid for process in machine.processes()
             for word in process.argv[:1] if word.startswith("runsc")}
    return [found[name] for name in ("runsc", "runsc-gofer", "runsc-sandbox")]


def times_open(pid, path):
    with contextlib.suppress(FileNotFoundError):
        return sum(os.readlink(fd) == str(path) for fd in Path(f"/proc/{pid}/fd").iterdir())
    return times_open(pid, path)


@every_identity
def test_gvisor_is_itself_in_a_sandbox(cowfold, machine):
    cowfold.create(*on_gvisor(cowfold))
    for pid in parts(machine):
        for kind in ("user", "pid", "mnt", "net", "ipc", "uts", "cgroup"):
            assert not os.path.samefile(f"/proc/{pid}/ns/{kind}", f"/proc/thread-self/ns/{kind}")
        status = Path(f"/proc/{pid}/status").read_text()
        assert re.search(r"^Uid:\t[1-9]", status, re.M) and "Seccomp:\t2" in status
        assert Path(f"/proc/{pid}/root").is_dir()
        assert not Path(f"/proc/{pid}/root{cowfold.home}").exists()


@as_identity("root", "user")
@pytest.mark.parametrize("network, on_host", [("none", False), ("public", True)])
def test_with_no_network_it_has_no_socket_of_the_hosts(cowfold, machine, network, on_host):
    server = serve(cowfold, "--network", network)
    server.call("start_process", name="web", command="httpd -f -p 127.0.0.1:4660", port=4660)
    table = Path(f"/proc/{parts(machine)[0]}/net/tcp").read_text()
    assert (":1234 " in table) == on_host
    assert server.sh("echo hi >page; wget -qO- http://127.0.0.1:4660/page") == "hi\n"


@as_identity("root", "user")
def test_limits_have_gvisors_needs_on_top(limited, machine):
    server = serve(limited)
    assert server.call("create_sandbox", memoryLimitMb=128, pidsLimit=20)["memoryLimitMb"] == 128
    for pid in parts(machine):
        assert limits_on(pid) == {"memory": 192 * MIB, "swap": 0, "cpus": 1, "pids": 228}
    assert server.sh("grep MemTotal /proc/meminfo").split()[1] == str(128 * 1024)
    server.sh(allocate(120))
    flood = server.call("execute_command", command=fork(30))
    assert "can't fork" in flood["stderr"] and forks_made(flood["stdout"]) == 19
    server.call("write_file", path="note", content="still here")
    assert server.call("read_file", path="note")["content"] == "still here"


@as_identity("root", "user")
def test_an_update_has_them_on_top_too(limited, machine):
    limited.create(*on_gvisor(limited), "--name", "dev", "-m", "64m", "--pids-limit", "10")
    limited("update", "dev", "-m", "128m")
    assert "--pids-limit" in limited.refuse("update", "dev", "-m", "256m", "--pids-limit", "20")
    limits = limits_on(parts(machine)[2])
    assert (limits["memory"], limits["pids"]) == (192 * MIB, 178)
    limited("stop", "dev")
    limited("update", "dev", "--pids-limit", "20")
    assert forks_made(limited.exec("dev", fork(30), expect=None)) == 19


@as_identity("root", "user")
def test_the_next_call_works_after_it_runs_out_of_memory(limited, machine):
    project = Project(limited, {"file": "old\n"})
    server = serve(limited, "--project", project, "-m", "32m")
    sandbox = server.create()
    assert limits_on(parts(machine)[2])["memory"] == 96 * MIB
    server.sh("echo new >file; echo kept >/tmp/note")
    server.call("start_process", name="idle", command="sleep 600")
    killed = server.call("execute_command", command=allocate(128))
    assert (killed["exitCode"], killed["oomKilled"]) == (KILLED, True)

    later = server.call("execute_command", command="cat file /tmp/note; echo more >other")
    assert (later["stdout"], later["oomKilled"]) == ("new\nkept\n", False)
    idle = server.call("process_logs", name="idle")
    assert idle["exitCode"] == KILLED and "memory" in idle["killed"]
    assert changes(limited, sandbox) == {"file": "modified", "other": "added"}


@as_identity("root", "user")
@pytest.mark.parametrize("part", range(3))
def test_a_guest_that_dies_is_replaced_on_the_same_files(cowfold, machine, part):
    server = serve(cowfold)
    server.sh("echo kept >file")
    call = server.begin("execute_command", command="sleep 600")
    wait_until(lambda: "sleep" in server.sh("ps -o comm"), "the command runs")
    os.kill(parts(machine)[part], signal.SIGKILL)
    result = server.result(call)
    assert (result["exitCode"], result["oomKilled"]) == (KILLED, False)
    assert server.sh("cat file") == "kept\n"


def test_a_command_cannot_signal_init(cowfold):
    server = serve(cowfold)
    server.sh("sleep 600 &")
    assert server.sh("for name in TERM KILL STOP; do kill -$name 1; done; echo sent") == "sent\n"
    assert server.sh("pidof sleep")


@as_identity("root", "user")
def test_guests_that_bind_one_directory_take_turns_to_write(cowfold):
    project = Project(cowfold, {"a": "one\n"})
    server = serve(cowfold, "--project", project, "--project-mode", "rw")
    server.create()
    other = os.open(project.path, os.O_RDONLY)
    fcntl.flock(other, fcntl.LOCK_EX)
    call = server.begin("write_file", path="a", content="three\n", append=True)
    (keeper,) = cowfold.machine.processes("cowfold-keeper")
    wait_until(lambda: times_open(keeper.pid, project.path) > 0, "it waits for its turn")
    project.write({"a": "two\n"})
    os.close(other)
    assert "error" not in server.result(call)
    assert (project / "a").read_text() == "two\nthree\n"
    wait_until(lambda: times_open(keeper.pid, project.path) == 0, "it has given the turn up")


@every_identity
@pytest.mark.parametrize("network", ["none", "public"])
def test_what_a_mount_guards_cannot_be_removed_or_replaced(cowfold, network):
    project = Project(cowfold, {"a": ""}).commit()
    project.write({".env": "SECRET"})
    state = "cat .env .git/config; ls -A . .git .git/hooks"
    before = project.sh(state)
    cowfold.sh("""for path in .env .git/config .git/hooks .git; do
            echo planted >new; mv -T new $path; rm -f new; mv $path moved; unlink $path
        done; rm -rf moved""", *on_gvisor(cowfold), "--network", network,
               "--project", project, "--project-mode", "rw")
    assert project.sh(state) == before


def test_a_volumes_owner_may_have_the_number_of_an_images_user(cowfold):
    maker = cowfold.create()
    cowfold.exec(maker, """echo node:x:1001:1001::/node:/bin/sh >>/etc/passwd
        mkdir /node; chown 1001 /node""")
    cowfold("snapshot", "create", maker, "node")
    data = Project(cowfold, owner=1001)
    assert cowfold.sh("touch /data/new; id -un", *on_gvisor(cowfold), "-u", "1001",
                      "-v", f"{data}:/data", image="snapshot:node") == "node\n"
    assert (data / "new").stat().st_uid == 1001


def test_a_guest_that_will_not_kill_a_command_is_ended(cowfold, machine):
    server = serve(cowfold)
    server.sh("echo kept >file")
    kernel = parts(machine)[2]
    call = server.begin("execute_command", command="sleep 600")
    wait_until(lambda: "sleep" in server.sh("ps -o comm"), "the command runs")
    os.kill(kernel, signal.SIGSTOP)
    server.cancel(call)
    wait_until(lambda: kernel not in [each.pid for each in machine.processes()], "it is killed", 30)
    assert server.sh("cat file; ! pidof sleep") == "kept\n"


@as_identity("user")
def test_with_no_cgroup_both_kernels_still_limit_processes(cowfold, machine):
    sandbox = cowfold.create(*on_gvisor(cowfold), "--limits", "best-effort", "--pids-limit", "10")
    assert re.search(r"Max processes +178 +178 ",
                     Path(f"/proc/{parts(machine)[2]}/limits").read_text())
    assert forks_made(cowfold.exec(sandbox, fork(20), expect=None)) == 9


@as_identity("root", "user")
def test_a_snapshot_pauses_a_busy_guest_and_hangs_up_on_nobody(cowfold):
    server = serve(cowfold)
    sandbox = server.create()
    server.call("start_process", name="writer", command="""sleep 600 &
        while :; do i=$((i+1)); echo $i >>a; /bin/true; echo $i >>z; done""")
    wait_until(lambda: "z" in server.sh("ls"), "it writes")
    server.call("snapshot_sandbox", name="busy")
    a, z = map(int, cowfold.sh("cd /workspace; tail -qn1 a z", image="snapshot:busy").split())
    assert a - z in (0, 1)
    wait_until(lambda: int(server.sh("tail -n1 z", sandboxId=sandbox)) > a + 5, "it goes on")
    assert server.sh("pidof sleep")


@pytest.mark.parametrize("make, remove", [("-M 4096", "-m"), ("-S 1", "-s"), ("-Q", "-q")])
def test_a_snapshot_keeps_system_v_objects(cowfold, make, remove):
    sandbox = cowfold.create(*on_gvisor(cowfold), image="host")
    number = cowfold.exec(sandbox, f"ipcmk {make}").split()[-1]
    cowfold("snapshot", "create", sandbox, "s")
    cowfold.exec(sandbox, f"ipcrm {remove} {number}")


@every_identity
def test_an_images_directory_is_renamed_under_all_that_the_guest_remembers(cowfold):
    maker = cowfold.create(image="host")
    cowfold.exec(maker, "mkdir -p /app/d; cd /app; echo one >a; ln a d/twin; ln -s ../a d/link")
    cowfold("snapshot", "create", maker, "app")
    sandbox = cowfold.create(*on_gvisor(cowfold), image="snapshot:app")
    assert cowfold.exec(sandbox, """set -e; cd /app/d; cat ../a twin link >/dev/null
        python3 -Sc 'import os; os.rename("/app", "/moved")'
        echo two >>twin; touch new; pwd -P""") == "/moved/d\n"
    cowfold("stop", sandbox)
    assert cowfold.exec(sandbox, "ls -d /app; cd /moved; cat a; ls d").split() == [
        "one", "two", "link", "new", "twin"]


@every_identity
def test_dev_tty_is_each_commands_own_terminal(cowfold):
    sandbox = cowfold.create(*on_gvisor(cowfold))
    script = "echo seen >/dev/tty; mount --bind /etc /tmp || echo refused >/dev/tty"
    for user in ("0", "1000" if cowfold.identity.name != "single" else "0"):
        output = cowfold.exec(sandbox, f"({script}) >/dev/null 2>&1", "-t", "-u", user)
        assert output.split() == ["seen", "refused"]
    assert cowfold.exec(sandbox, "echo seen >/dev/tty || echo none") == "none\n"


def test_gvisors_threads_do_not_take_the_processor_from_each_other(cowfold, machine):
    cowfold.create(*on_gvisor(cowfold))
    assert os.sched_getscheduler(parts(machine)[2]) == os.SCHED_BATCH


def test_a_workload_that_stops_every_new_process_cannot_hold_init_up(cowfold):
    server = serve(cowfold)
    server.call("start_process", name="stopper", command="while :; do kill -STOP -1; done")
    for _ in range(3):
        assert server.call("execute_command", command="sleep 600", timeoutMs=100)["timedOut"]
    assert "exitCode" not in server.call("process_logs", name="stopper")
