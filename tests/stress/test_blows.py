"""Every step fails once, and every process dies. The steps come from a trace of this build."""

import random

import pytest

from harness.internet import OTHER_SERVER
from harness.registry import Registry
from scenarios.api import Api
from scenarios.builds import Build
from scenarios.files import Apply, CopyIn, CopyOut, RunJob
from scenarios.host import CopyEtc, RunHost, shrink_etc
from scenarios.images import Export, Import, Pull
from scenarios.launch import Create, Exec, Remove, Resume, Run, RunOnline, RunShared
from scenarios.pipelines import Detach, Found, Join, MakeNetwork, Start, Stop
from scenarios.registries import Login, Logout, PullPrivate, Push, front_of
from scenarios.server import Serve, ServeTools
from scenarios.snapshots import Prune, Restore, SnapshotBusy, SnapshotFold, SnapshotIdle
from trials import Blow, campaign, rehearse

SCENARIOS = [Run, RunHost, RunShared, RunOnline, RunJob, Create, Exec, Resume, Remove, SnapshotIdle,
             SnapshotBusy, SnapshotFold, Restore, Prune, Apply, CopyIn, CopyOut, Import, Pull,
             Export, Serve, ServeTools, Detach, Stop, Start, MakeNetwork, Found, Join,
             Login, Logout, PullPrivate, Push, Build, Api, CopyEtc]

# Given sound arguments, the kernel has no way to fail these. close lets go whatever it returns.
INFALLIBLE = set("""arch_prctl close exit exit_group futex getegid geteuid getgid getpid getppid
    getrandom gettid getuid kill munmap pidfd_send_signal restart_syscall rseq rt_sigaction
    rt_sigprocmask rt_sigreturn set_robust_list set_tid_address umask wait4 waitid""".split())
# Nor has it a way to fail a supervisor's talk with a caller that is alive, or a change of name.
INFALLIBLE_ON = "^ioctl .*seccomp notify|^prctl .*cowfold-files"

# Each call fails in the way that is most its own. For all others that is ENOMEM.
ERRORS = {call: error for error, calls in {
    "EMFILE": """accept4 epoll_create1 eventfd2 fsmount fsopen inotify_init1 memfd_create open
        open_tree openat openat2 pidfd_open pipe2 signalfd4 socket socketpair""",
    "EAGAIN": "clone clone3 fork vfork",
    "ENOSPC": """copy_file_range ftruncate inotify_add_watch linkat mkdir mkdirat mknodat
        pwrite64 rename renameat renameat2 symlinkat write""",
    "EIO": """fchmod fchown fchownat fdatasync fgetxattr flistxattr fsetxattr fstat fsync
        getdents64 lstat newfstatat pread64 read readlink readlinkat stat statx syncfs unlinkat
        utimensat""",
}.items() for call in calls.split()}

KILLS = 200  # of each
VICTIMS = {
    "front": [Run, Create, Exec, Remove, SnapshotIdle, Apply, Import, Serve, Detach, Stop, Found,
              Build, Api],
    "keeper": [Run, Create, Exec, Remove, SnapshotIdle, SnapshotBusy, Restore, Apply, Detach, Stop,
               Start, Found, Join, Build],
    "init": [Run, Exec, Resume, Restore, Serve, Detach, Stop, Join],
    "gateway": [RunOnline, Join],
    "image": [Import, Login, Push],
}


@pytest.fixture(autouse=True)
def surroundings(request, scenario, machine):
    if scenario in (RunOnline, Join):
        internet = request.getfixturevalue("internet")
        internet.web("allowed.test", https=None)
        denied = internet.web("denied.test", address=OTHER_SERVER, https=None)
        yield
        assert denied.connections == 0 and "denied.test" not in internet.queries
    elif scenario in (Pull, PullPrivate, Push, Login):
        with Registry(machine) as registry, front_of(registry), machine.sparing():
            Push.registry = registry
            registry.push(Pull.NAME, Pull.LAYERS)
            yield
    else:
        if scenario in (RunHost, CopyEtc):
            shrink_etc(machine)
        yield


def name_of(value):
    return getattr(value, "__name__", value)


@pytest.mark.parametrize("scenario, identity", [
    *(pytest.param(scenario, "root", marks=pytest.mark.quick) for scenario in SCENARIOS),
    # Where a user's way differs: ids are mapped by helpers, and files reached from a namespace.
    *((scenario, "user")
      for scenario in [Run, RunShared, Remove, SnapshotBusy, Apply, Import, Join]),
], indirect=["identity"], ids=name_of)
def test_every_step_fails_once(scenario, machine, identity, share, count, pytestconfig):
    reference = rehearse(scenario, machine, identity)
    error, about = map(pytestconfig.getoption, ["error", "about"])
    sure = {step for step, _ in reference.steps(INFALLIBLE_ON)}
    blows = [Blow(step, error=error or ERRORS.get(step.call, "ENOMEM"))
             for step in share.of(step for step, _ in reference.steps(about))
             if step.call not in INFALLIBLE and step not in sure]
    struck, failures = campaign(reference, blows)
    count("system calls failed", len(struck))
    count(f"system calls failed: {scenario.__name__}", len(struck))
    count("system calls that did not come again", len(blows) - len(struck))
    assert not failures, "\n".join(sorted(failures))
    # A few calls depend on timing. If most do, the tracer has lost its way.
    assert len(struck) >= len(blows) // 2 - 1


def moments(steps, role):
    """Returns a blow for each step, in any process, while a process of this role is alive."""
    comms = {step.process: comm for step, comm in steps}
    named = [name for name, comm in comms.items() if comm == f"cowfold-{role}"]
    # A fork has its parent's comm, but is a keeper's worker or a command on its way.
    victims = [name for name in named if name.rpartition(".")[0] not in named]
    for victim in ["front"] if role == "front" else victims:
        own = [index for index, (step, _) in enumerate(steps) if step.process == victim]
        first = own[0] if "." in victim else 0
        last = own[-1] if steps[own[-1]][0].call == "exit_group" else len(steps)
        yield from (Blow(step, victim) for step, _ in steps[first:last])


@pytest.mark.parametrize("identity", [pytest.param("root", marks=pytest.mark.quick), "user"],
                         indirect=True)
@pytest.mark.parametrize("role, scenario", [
    (role, scenario) for role, scenarios in VICTIMS.items() for scenario in scenarios], ids=name_of)
def test_every_process_dies(role, scenario, machine, identity, share, count):
    reference = rehearse(scenario, machine, identity)
    blows = sorted(moments(reference.steps(), role))
    random.Random(share.part).shuffle(blows)
    wanted = share.scale(-(-KILLS // (2 * len(VICTIMS[role]))))
    kills, failures = 0, []
    while blows and kills < wanted:
        struck, failed = campaign(reference, [blows.pop()])
        kills, failures = kills + len(struck), failures + failed
    count("processes killed", kills)
    count(f"processes killed: {role}", kills)
    assert not failures, "\n".join(sorted(failures))
    assert kills == wanted
