"""Published ports and host ports."""

import contextlib
import resource
import socket
import urllib.request

import pytest

from harness import wait_until
from harness.network import as_root_and_user

pytest_plugins = ["harness.network"]


def fetch(url):
    with contextlib.suppress(OSError), urllib.request.build_opener(
            urllib.request.ProxyHandler({})).open(url, timeout=20) as answer:
        return answer.read()


def serve(cowfold, sandbox, address):
    cowfold.exec(sandbox, f"echo hi > /tmp/index.html; httpd -h /tmp -p '{address}'")
    return [port["url"] for port in cowfold("inspect", sandbox).json()["ports"]]


@as_root_and_user
def test_a_port_is_published_on_loopback_only(cowfold, machine):
    machine.add_address("203.0.113.1")
    sandbox = cowfold.create("-p", "8080", "-p", "18080:8080")
    urls = serve(cowfold, sandbox, "127.0.0.1:8080")
    assert urls[1] == "http://127.0.0.1:18080"
    assert [fetch(url) for url in urls] == [b"hi\n", b"hi\n"]
    assert fetch("http://203.0.113.1:18080") is None
    cowfold("rm", sandbox)
    socket.create_server(("127.0.0.1", 18080)).close()


def test_a_server_on_ipv6_localhost_is_found_even_with_no_network(cowfold):
    sandbox = cowfold.create("--network", "none", "-p", "8080")
    (port,) = cowfold("inspect", sandbox).json()["ports"]
    assert fetch(port["url"]) is None
    serve(cowfold, sandbox, "[::1]:8080")
    assert fetch(port["url"]) == b"hi\n"


def test_run_prints_the_url(cowfold):
    process = cowfold.spawn("run", "-p", "18080:80", "busybox", "sh", "-c",
                            "echo hi > /index.html; exec httpd -f -h /")
    assert wait_until(lambda: fetch("http://127.0.0.1:18080"), "it serves") == b"hi\n"
    assert b"http://127.0.0.1:18080" in process.stderr.readline()


def test_a_port_that_is_taken_stops_the_launch(cowfold):
    with socket.create_server(("127.0.0.1", 18080)):
        assert "18080" in cowfold.refuse("run", "-p", "18080:80", "busybox", "true", expect=125)


@pytest.mark.guest
def test_a_host_port_opens_that_port_alone(cowfold, internet):
    internet.web(address="127.0.0.1", http=5000, https=None)
    internet.web(address="::1", http=5002, https=None)
    other = internet.web(address="127.0.0.1", http=5001, https=None)
    result = cowfold("run", "--network", "allowlist", "--host-port", "5000", "--host-port", "5002",
                     "busybox", "sh", "-c",
                     "for place in host.cowfold.internal:5000 host.cowfold.internal:5001 "
                     "host.cowfold.internal:5002 localhost:5000; do "
                     "wget -qO- http://$place/ || echo -n no; done")
    assert result.stdout == "oknookno" and "--host-port 5001" in result.stderr
    assert other.connections == 0


def test_sandboxes_cannot_reach_each_other(cowfold):
    (url,) = serve(cowfold, cowfold.create("-p", "18080:8080"), "8080")
    assert fetch(url) == b"hi\n"
    assert cowfold.sh("for place in 198.18.0.1:8080 127.0.0.1:8080 127.0.0.1:18080 "
                      "host.cowfold.internal:18080; do wget -qO- http://$place/; done; true") == ""


ECHO_SERVER = """
import os, resource, select, socket
resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
listener = socket.create_server(("", 7000), backlog=2000)
if os.fork():
    os._exit(0)
os.closerange(0, 3)
poller, clients = select.epoll(), {}
poller.register(listener, select.EPOLLIN)
while True:
    for fd, _ in poller.poll():
        if fd == listener.fileno():
            client, _ = listener.accept()
            clients[client.fileno()] = client
            poller.register(client, select.EPOLLIN)
        elif data := clients[fd].recv(100):
            clients[fd].send(data)
        else:
            clients.pop(fd).close()
"""


@pytest.mark.parametrize("open_files, served", [(4096, 1000), (1024, 256)])
def test_a_port_carries_a_thousand_clients_or_all_that_leave_the_keeper_room(
        cowfold, request, open_files, served):
    usual = resource.getrlimit(resource.RLIMIT_NOFILE)
    request.addfinalizer(lambda: resource.setrlimit(resource.RLIMIT_NOFILE, usual))
    resource.setrlimit(resource.RLIMIT_NOFILE, (usual[1], usual[1]))
    cowfold("create", "--name", "web", "-p", "17000:7000", "host", preexec_fn=lambda:
            resource.setrlimit(resource.RLIMIT_NOFILE, (1024, open_files)))
    cowfold.exec("web", "python3", "-i", input=ECHO_SERVER)
    with contextlib.ExitStack() as stack:
        clients = {}
        for number in range(1000):
            with contextlib.suppress(ConnectionError):
                client = stack.enter_context(socket.create_connection(("127.0.0.1", 17000), 60))
                client.send(b"%d" % number)
                clients[number] = client
        answered = 0
        for number, client in clients.items():
            with contextlib.suppress(ConnectionError):
                answered += client.recv(100) == b"%d" % number
        assert answered == served
        assert cowfold.exec("web", "echo still") == "still\n"
