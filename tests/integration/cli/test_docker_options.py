"""The options that a command line written for Docker has: those that work, and the refusals."""

import contextlib
import resource
import socket
import urllib.request

import pytest

from harness import as_identity
from harness.archives import busybox_layer, oci_archive
from harness.runtime import GVISOR

both_kinds = as_identity("root", "user")


def published(cowfold, box):
    return [(port["port"], port["url"]) for port in cowfold("inspect", box).json()["ports"]]


def test_options_that_ask_for_what_a_sandbox_has(cowfold):
    result = cowfold("run", "--init", "-q", "--net=none", "--allow-setuid", "--security-opt",
                     "no-new-privileges:true", "--privileged=false", "--restart", "no", "-a",
                     "stdin", "host", "sh", "-c", "cat; setpriv -d 2>&1 | grep no_new",
                     input="in\n")
    assert (result.stdout, result.stderr) == ("in\nno_new_privs: 1\n", "")
    assert "no daemon" in cowfold("run", "--restart=always", "busybox", "true").stderr
    described = cowfold("inspect", cowfold.create("-l", "job=7", "--net", "none")).json()
    assert (described["labels"], described["network"]) == ({"job": "7"}, "none")


def test_cidfile(cowfold):
    box = cowfold.create("--cidfile", "id")
    assert "exists" in cowfold.refuse("run", "--cidfile", "id", "busybox", "true", expect=125)
    assert (cowfold.home / "id").read_text() == box
    cowfold.create("--name", "taken")
    cowfold.refuse("create", "--name", "taken", "--cidfile", "other", "busybox")
    assert not (cowfold.home / "other").exists()


@both_kinds
def test_ulimit_and_group_add_hold_for_every_command(cowfold):
    box = cowfold.create("--ulimit", "nofile=100:200", "--ulimit", "core=0", "--group-add", "4321",
                         "--group-add", "root")
    script = "ulimit -Sn; ulimit -Hn; ulimit -Hc; id -G | xargs -n1 | sort -n"
    assert cowfold.exec(box, script, "-u", "5:5") == "100\n200\n0\n0\n5\n4321\n"
    own = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    result = cowfold("run", "--ulimit", "nofile=-1", "busybox", "sh", "-c", "ulimit -Hn")
    assert result.stdout == f"{own}\n" and "lowered" in result.stderr


def test_ulimit_cannot_raise_the_limit_on_processes(cowfold):
    script = "grep 'Max processes' /proc/self/limits"
    assert cowfold.sh(script, "--ulimit", "nproc=9000") == cowfold.sh(script)


def test_cap_add_gives_back_what_was_dropped(cowfold):
    assert cowfold.sh("grep CapEff /proc/self/status", "--cap-add", "CHOWN", "--cap-drop", "ALL") \
        == "CapEff:\t0000000000000001\n"


def test_variables_by_prefix(cowfold):
    cowfold.env.update(CI_A="1", CI_B="two\nlines", CI_C="3", CI_TOKEN="secret", OTHER="4")
    script = "echo $CI_A $CI_B $CI_C ${CI_TOKEN-none} ${OTHER-none}"
    inject = ["--allow", "https://a.test/", "--inject-header", "https://a.test/ Key: ${CI_TOKEN}"]
    assert cowfold.sh(script, "-e", "CI_C=set", "-e", "CI_*", *inject) \
        == "1 two lines set none none\n"
    box = cowfold.create(*inject)
    assert cowfold.exec(box, script, "-e", "CI_*") == "1 two lines 3 none none\n"
    assert cowfold.sh(script, "-e", "*") == "none none\n"


@both_kinds
def test_the_forms_of_publish(cowfold):
    with socket.create_server(("127.0.0.1", 7000)):
        box = cowfold.create("-p", "0.0.0.0:8080:80/tcp", "-p", "[::1]:8080:80", "-p",
                             "127.0.0.2::80", "-p", "9000-9001:90-91", "-p", "7000-7005:70")
    ports = published(cowfold, box)
    assert ports[2][1].startswith("http://127.0.0.2:")
    assert ports[:2] + ports[3:] == [
        (80, "http://0.0.0.0:8080"), (80, "http://[::1]:8080"), (90, "http://127.0.0.1:9000"),
        (91, "http://127.0.0.1:9001"), (70, "http://127.0.0.1:7001")]
    cowfold.exec(box, "echo hi > index.html; httpd -p 80; httpd -p 91")
    for url in ["http://127.0.0.9:8080", ports[1][1], ports[2][1], ports[4][1]]:
        assert urllib.request.urlopen(url).read() == b"hi\n"
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.9", 9001))


UDP_SERVER = """
import socket
server = socket.socket(type=socket.SOCK_DGRAM)
server.bind(("0.0.0.0", 5300))
print("ready", flush=True)
while True:
    data, peer = server.recvfrom(65535)
    server.sendto(data.upper(), peer)
"""


@both_kinds
def test_a_udp_port_answers_each_client_from_the_address_that_it_used(cowfold):
    box = cowfold.create("--network", "none", "-p", "0.0.0.0:5353:5300/udp", "-p",
                         "[::]:5353:5300/udp", "-p", "5353:5300", image="host")
    assert cowfold("port", box, "5300/udp").stdout == "0.0.0.0:5353\n[::]:5353\n"
    assert cowfold("port", box, "5300").stdout == "127.0.0.1:5353\n"
    assert "5300/udp" in cowfold("inspect", "-f", "{{json .NetworkSettings.Ports}}", box).stdout
    assert "in use" in cowfold.refuse("create", "-p", "5353:1/udp", "host")
    server = cowfold.spawn("exec", box, "python3", "-c", UDP_SERVER)
    assert server.stdout.readline() == b"ready\n"
    with contextlib.ExitStack() as stack:
        def connect(address):
            family = socket.AF_INET6 if ":" in address else socket.AF_INET
            client = stack.enter_context(socket.socket(family, socket.SOCK_DGRAM))
            client.settimeout(30)
            client.connect((address, 5353))
            return client

        first, second, third = map(connect, ["127.0.0.1", "127.0.0.9", "::1"])
        messages = {first: b"", second: b"two", third: b"x" * 60000}
        for client, message in messages.items():
            client.send(message)
        assert all(client.recv(65535) == message.upper() for client, message in messages.items())
        for client in [*(connect("127.0.0.1") for _ in range(140)), second]:
            client.send(b"more")
            assert client.recv(9) == b"MORE"


def test_an_image_chooses_no_port_or_address_of_the_host(cowfold):
    exposed = dict.fromkeys(["80/tcp", "81", "53/udp", "0.0.0.0:2222:22"], {})
    archive = oci_archive(cowfold.home / "web.tar", [busybox_layer()],
                          config={"ExposedPorts": exposed})
    cowfold("image", "import", archive, "web")
    ports = published(cowfold, cowfold.create("-P", "-p8081:81", "--expose", "82", image="web"))
    assert sorted(port for port, _ in ports) == [53] * (not GVISOR) + [80, 81, 82]
    assert all("://127.0.0.1:" in url for _, url in ports)
    assert published(cowfold, cowfold.create("--expose", "82", image="web")) == []


def test_a_tool_call_chooses_no_address(cowfold, server):
    assert "address" in server.refuse("create_sandbox", ports=["0.0.0.0::80"])["message"]
    assert "TCP" in server.refuse("create_sandbox", ports=["53/udp"])["message"]


def test_force_on_removals(cowfold):
    for command in [["rm"], ["rmi"], ["snapshot", "rm"], ["volume", "rm"]]:
        cowfold.refuse(*command, "absent")
        assert cowfold(*command, "-f", "absent").stderr == ""
    cowfold("image", "prune", "-f")
    assert "busybox" in cowfold("rmi", "-f", "absent", "busybox").stdout


def test_a_refused_option_has_a_reason_and_an_alternative(cowfold):
    for option, words in [
        ("--privileged", "virtual machine"), ("--cap-add=SYS_ADMIN", "host's kernel"),
        ("--cap-add=ALL", "host's kernel"), ("--cap-add=SYS_PTRACE", "work without it"),
        ("--cap-add=WINGS", "no capability"), ("--security-opt=seccomp=unconfined", "filter"),
        ("--net=host", "--host-port"), ("--ipc=host", "--shm-size"), ("--pid=host", "exec"),
        ("--gpus=all", "device"), ("--link=db", "network create"), ("--dns=x", "--add-host"),
        (f"-v{cowfold.home}/docker.sock:/s", "container engine"),
        ("--ulimit=nofile=2:1", "SOFT"), ("--ulimit=nofiles=1", "nofile"),
        ("--group-add=absent", "/etc/group"), ("--group-add=1:2", "one name"),
        ("-p53:53/sctp", "/udp"), ("-p1-3:1-2", "equally long"), ("-p1000-2000", "at most"),
        ("-p203.0.113.9:80:80", "address that the host has"),
    ]:
        assert words in cowfold.refuse("run", option, "busybox", "true", expect=125), option
    assert not (cowfold.home / "docker.sock").exists()


def test_a_missing_command_has_a_reason_and_an_alternative(cowfold):
    for command, words in [("compose up -d", "network create"), ("attach x", "logs -f"),
                           ("container top x", "exec"), ("history x", "image inspect"),
                           ("image history x", "image inspect"), ("manifest x", "cowfold --help"),
                           ("buildx build .", "cowfold build"), ("import x", "image import"),
                           ("logs --since 5m x", "--tail")]:
        assert words in cowfold.refuse(*command.split(), expect=2)
    assert "unknown option" in cowfold.refuse("create", "--since=5m", "busybox", expect=2)
    cowfold("run", "--name", "job", "busybox", "touch", "/junit.xml")
    assert "--keep" in cowfold.refuse("cp", "job:/junit.xml", cowfold.home)
    assert "logs" not in cowfold("login", expect=None).stderr
