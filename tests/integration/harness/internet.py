"""A stand-in for the internet: a second network namespace behind a veth, and a name server.

A sandbox in `public` mode never reaches the host's own addresses, so a public server cannot be on
the test's loopback. Nothing leads out of either namespace.

    with Internet(machine) as internet:
        web = internet.web("example.test", files={"/": b"hello"})
"""

import contextlib
import functools
import http.server
import os
import socket
import ssl
import struct
import subprocess
import threading
from dataclasses import dataclass

from . import linux

HOST, HOST_V6 = "203.0.113.1", "2001:db8::1"
SERVER, SERVER_V6, OTHER_SERVER = "203.0.113.10", "2001:db8::10", "203.0.113.20"
CERTIFIED = ("DNS:example.test,DNS:*.example.test,DNS:registry.npmjs.org,"
             "DNS:api.anthropic.com,DNS:api.openai.com,"
             f"DNS:storage.googleapis.com,IP:{SERVER}")
RECORD_TYPES = {1: socket.AF_INET, 28: socket.AF_INET6}


def ip(*commands):
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


@functools.cache
def certificate(directory):
    """Returns the paths of a self-signed certificate for the names in CERTIFIED, and its key."""
    paths = directory / "internet.pem", directory / "internet.key"
    subprocess.run(["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt",
                    "ec_paramgen_curve:P-256", "-nodes", "-subj", "/CN=internet", "-addext",
                    f"subjectAltName={CERTIFIED}", "-out", paths[0], "-keyout", paths[1]],
                   check=True, capture_output=True)
    return paths


def family(address):
    return socket.AF_INET6 if ":" in address else socket.AF_INET


@dataclass
class Request:
    method: str
    path: str
    headers: http.client.HTTPMessage
    body: bytes


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def read_body(self):
        if not self.headers["Transfer-Encoding"]:
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def do_GET(self):
        request = Request(self.command, self.path, self.headers, self.read_body())
        self.server.requests.append(request)
        status, headers, body = self.server.answer(request)
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    do_HEAD = do_POST = do_PUT = do_TRACE = do_GET

    def log_message(self, *args):
        pass


class Server:
    """`connections` counts what arrived, and `requests` lists what a web server was asked."""

    def __init__(self):
        self.connections = 0
        self.requests = []
        self.files = {}

    def answer(self, request):
        """Returns (status, headers, body). With no files, every path answers "ok"."""
        found = self.files.get(request.path.split("?")[0]) if self.files else b"ok"
        if found is None:
            return 404, {}, b""
        return found if isinstance(found, tuple) else (200, {}, found)

    @property
    def paths(self):
        return [request.path for request in self.requests]


class Internet(contextlib.ExitStack):
    """`names` maps a name to its addresses, and `queries` lists the names that were asked for.

    `records` maps (name, type) to a list of (type, data), which is the whole answer to that.
    """

    def __init__(self, machine):
        super().__init__()
        self.machine = machine
        self.names = {}
        self.records = {}
        self.queries = []

    def __enter__(self):
        super().__enter__()
        self.near = self._namespace()
        linux.call("unshare", linux.CLONE_NEWNET)
        try:
            self.far = self._namespace()
            ip(f"link add name far type veth peer name near netns /proc/{os.getpid()}/fd/"
               f"{self.near}", f"address add {SERVER}/24 dev far",
               f"address add {OTHER_SERVER}/24 dev far",
               f"address add {SERVER_V6}/64 dev far nodad", "link set dev far up")
        finally:
            linux.call("setns", self.near, 0)
        ip(f"address add {HOST}/24 dev near", f"address add {HOST_V6}/64 dev near nodad",
           "link set dev near up")
        name_server = socket.socket(type=socket.SOCK_DGRAM)
        name_server.bind(("127.0.0.1", 53))
        self._run(self._answer_datagrams, name_server)
        self.tcp(self._answer_stream, 53, "127.0.0.1")
        return self

    @property
    def certificate(self):
        """The file by which a client trusts the web servers."""
        return certificate(self.machine.session.dir)[0]

    @contextlib.contextmanager
    def outside(self):
        """Sockets and processes made in this block are on the far side."""
        linux.call("setns", self.far, 0)
        try:
            yield
        finally:
            linux.call("setns", self.near, 0)

    def tcp(self, serve, port, address=SERVER, server=None):
        """Calls serve(socket) in a thread for each connection. Returns a Server."""
        server = server or Server()
        is_far = address in (SERVER, SERVER_V6, OTHER_SERVER)
        with self.outside() if is_far else contextlib.nullcontext():
            listener = socket.create_server((address, port), family=family(address), backlog=1024)

        def handle(client):
            with client, contextlib.suppress(OSError):
                serve(client)

        def accept(listener):
            while True:
                client = listener.accept()[0]
                server.connections += 1
                threading.Thread(target=handle, args=[client], daemon=True).start()

        self._run(accept, listener)
        return server

    def web(self, *names, address=SERVER, http=80, https=443, files=None):
        """Serves HTTP and HTTPS on these ports, and gives `names` the address."""
        server = Server()
        server.files = files or {}
        self.names.update({name: [address] for name in names})
        if http:
            self.tcp(lambda client: Handler(client, "", server), http, address, server)
        if https:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*certificate(self.machine.session.dir))

            def secure(client):
                with context.wrap_socket(client, server_side=True) as wrapped:
                    Handler(wrapped, "", server)

            self.tcp(secure, https, address, server)
        return server

    def _namespace(self):
        descriptor = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
        self.callback(os.close, descriptor)
        return descriptor

    def _run(self, loop, listener):
        def run():
            with listener, contextlib.suppress(OSError):
                loop(listener)

        def stop():
            with contextlib.suppress(OSError):
                listener.shutdown(socket.SHUT_RDWR)
            thread.join()

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        self.callback(stop)

    def _answer_datagrams(self, name_server):
        while (received := name_server.recvfrom(512))[0]:
            name_server.sendto(self._answer(received[0], 512), received[1])

    def _answer_stream(self, client):
        with client.makefile("rb") as stream:
            while length := stream.read(2):
                answer = self._answer(stream.read(int.from_bytes(length, "big")), 65535)
                client.sendall(struct.pack("!H", len(answer)) + answer)

    def _answer(self, query, limit):
        labels, end = [], 12
        while query[end]:
            labels.append(query[end + 1:end + 1 + query[end]].decode().lower())
            end += 1 + query[end]
        name, kind = ".".join(labels), int.from_bytes(query[end + 1:end + 3], "big")
        self.queries.append(name)
        found = self.records.get((name, kind)) or [
            (kind, socket.inet_pton(family(address), address))
            for address in self.names.get(name, []) if family(address) == RECORD_TYPES.get(kind)]
        flags = 0x8180 if found or name in self.names else 0x8183
        records = b"".join(struct.pack("!3HIH", 0xc00c, each, 1, 0, len(data)) + data
                           for each, data in found)
        if end + 5 + len(records) > limit:
            flags, found, records = flags | 0x200, [], b""
        return (query[:2] + struct.pack("!5H", flags, 1, len(found), 0, 0) + query[12:end + 5]
                + records)
