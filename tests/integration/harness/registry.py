"""Debian's docker-registry, and scripted servers to put in front of it.

    registry = stack.enter_context(Registry(machine))
    registry.push("team/app:1", [layer(file("a", "1"))])
    front = stack.enter_context(Server(registry.forward))     # or any function of a Request
"""

import contextlib
import gzip
import http.client
import http.server
import json
import socket
import ssl
import subprocess
import threading
import urllib.parse
from dataclasses import dataclass, field
from typing import Iterable, Union

from .archives import MEDIA, digest, oci_files
from .waiting import listens, wait_until

GZIP = ("gzip", lambda data: gzip.compress(data, 1, mtime=0))
INDEX = MEDIA + "index.v1+json"


def make_certificate(directory, *names):
    """Returns the paths of a self-signed certificate for these names, and of its key."""
    directory.mkdir(parents=True, exist_ok=True)
    pair = directory / "ca.crt", directory / "server.pem"
    subprocess.run(["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt",
                    "ec_paramgen_curve:P-256", "-nodes", "-days", "2", "-subj", f"/CN={names[0]}",
                    "-addext", "subjectAltName=" + ",".join(f"DNS:{name}" for name in names),
                    "-out", pair[0], "-keyout", pair[1]], check=True, capture_output=True)
    return pair


@dataclass
class Request:
    method: str
    target: str
    headers: http.client.HTTPMessage
    body: bytes
    connection: socket.socket

    @property
    def path(self):
        return urllib.parse.urlsplit(self.target).path

    @property
    def fields(self):
        """The query, or the form of a POST."""
        return dict(urllib.parse.parse_qsl(
            self.body.decode() or urllib.parse.urlsplit(self.target).query))


@dataclass
class Reply:
    """A body shorter than its Content-Length is a cut connection. A list is several headers."""
    status: int = 200
    body: Union[bytes, Iterable[bytes]] = b""
    headers: dict = field(default_factory=dict)


class Registry(contextlib.ExitStack):
    """The real server on `address`. `extra` is added to its configuration."""

    def __init__(self, machine, address="127.0.0.1:5000", tls=None, **extra):
        super().__init__()
        self.address = address
        self.dir = machine.mkdir("registry")
        self.config = {
            "version": "0.1", "log": {"level": "error", "accesslog": {"disabled": True}},
            "storage": {"filesystem": {"rootdirectory": str(self.dir)}},
            "http": {"addr": address, "secret": "x", "relativeurls": True, **(
                {"tls": {"certificate": str(tls[0]), "key": str(tls[1])}} if tls else {})},
            **extra}

    def __enter__(self):
        super().__enter__()
        path = self.dir / f"{self.address}.json"
        path.write_text(json.dumps(self.config))
        process = subprocess.Popen(["docker-registry", "serve", path], stderr=subprocess.DEVNULL)
        self.callback(process.wait)
        self.callback(process.kill)
        wait_until(lambda: listens(*self.address.rsplit(":", 1)), "the registry listens")
        return self

    def push(self, name, layers, compress=GZIP, **image):
        """Stores an image as REPOSITORY:TAG, and returns its manifest's descriptor."""
        files = oci_files(layers, compress=compress, **image)
        (descriptor,) = json.loads(files["index.json"])["manifests"]
        for path, data in files.items():
            if path.startswith("blobs/"):
                self._store(name.split(":")[0], "_layers", data)
        manifest = files["blobs/" + descriptor["digest"].replace(":", "/")]
        return self.put_manifest(name, manifest, descriptor["mediaType"])

    def put_manifest(self, name, data, kind):
        repository, tag = name.split(":")
        reply = self.request("PUT", f"/v2/{repository}/manifests/{tag}", data,
                             {"Content-Type": kind})
        assert reply.status == 201, reply.body
        return {"mediaType": kind, "digest": digest(data), "size": len(data)}

    def put_index(self, name, *descriptors):
        index = {"schemaVersion": 2, "mediaType": INDEX, "manifests": descriptors}
        return self.put_manifest(name, json.dumps(index).encode(), INDEX)

    def forward(self, request):
        """Answers a Request as the registry does."""
        headers = {key: ", ".join(request.headers.get_all(key))
                   for key in ("Accept", "Range", "Content-Type") if request.headers[key]}
        query = urllib.parse.urlsplit(request.target).query
        return self.request(request.method, request.path + (query and "?" + query),
                            request.body or None, headers)

    def request(self, method, path, body, headers):
        with contextlib.closing(http.client.HTTPConnection(self.address)) as connection:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            return Reply(response.status, response.read(), {
                key: value for key, value in response.getheaders()
                if key.startswith(("Content-", "Docker-", "Location"))})

    def _store(self, repository, kind, data):
        """Writes a blob where the server keeps it, which is far quicker than an upload."""
        root, name = self.dir / "docker/registry/v2", digest(data)[7:]
        for path, content in {
            root / f"blobs/sha256/{name[:2]}/{name}/data": data,
            root / f"repositories/{repository}/{kind}/sha256/{name}/link": digest(data).encode(),
        }.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, self.path, self.headers, body, self.connection)
        self.server.requests.append(request)
        reply = self.server.answer(request)
        self.close_connection = True
        if reply is None:
            return
        whole = isinstance(reply.body, bytes)
        headers = {**({"Content-Length": len(reply.body)} if whole else {}), **reply.headers}
        self.send_response(reply.status)
        for key, values in headers.items():
            for value in values if isinstance(values, list) else [values]:
                self.send_header(key, value)
        self.end_headers()
        for piece in [reply.body] if whole else reply.body:
            self.wfile.write(piece)
        self.close_connection = not whole or int(headers["Content-Length"]) != len(reply.body)

    do_GET = do_HEAD = do_PUT = do_POST = do_CONNECT = serve

    def log_message(self, *_):
        pass


class Server(http.server.ThreadingHTTPServer):
    """Answers each Request with answer(request), which a test may replace; None hangs up."""

    def __init__(self, answer, host="127.0.0.1", port=0, tls=None):
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), Handler)
        self.answer, self.requests = answer, []
        self.address = (f"[{host}]" if ":" in host else host) + f":{self.socket.getsockname()[1]}"
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*tls)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=[0.005], daemon=True).start()

    def server_bind(self):
        """Without the reverse lookup of the base class."""
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.socket.bind(self.server_address)

    def handle_error(self, request, address):
        """Clients hang up, and try TLS on a plain port."""

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def asked(self, text):
        """Returns the requests so far whose path holds `text`."""
        return [request for request in self.requests if text in request.path]
