"""Images of the real PostgreSQL and Redis, which start as the official ones do."""

from .archives import busybox_layer, directory, file, layer, oci_archive
from .session import FIXTURES

PATH = "PATH=/usr/local/bin:/usr/bin:/bin"
AS_OWN_USER = """#!/bin/sh -e
[ "$1" = {server} ] || exec "$@"
if [ "$(id -u)" = 0 ]; then
    chown -R {user}:{user} {directories}
    exec /usr/bin/setpriv --reuid={user} --regid={user} --clear-groups "$0" "$@"
fi
"""
POSTGRES = AS_OWN_USER.format(server="postgres", user="postgres",
                              directories="$PGDATA /var/run/postgresql") + """
echo "${POSTGRES_PASSWORD:?is not set}" >/tmp/password
initdb --no-sync --pwfile=/tmp/password --auth-local=trust --auth-host=scram-sha-256
echo "host all all all scram-sha-256" >>"$PGDATA/pg_hba.conf"
pg_ctl -w -o "-c listen_addresses=" start
pg_ctl -w -m fast stop
exec "$@" -c 'listen_addresses=*'
"""
REDIS = AS_OWN_USER.format(server="redis-server", user="redis", directories=".") + """
exec "$@" --protected-mode no
"""


def programs(name):
    path = FIXTURES / f"services/{name}.tar"
    assert path.exists(), f"{path} is missing: run `make test-pipelines`"
    return path.read_bytes()


def server_image(user, entrypoint, port, data, variables=(), **config):
    top = layer(file("entrypoint", entrypoint, 0o755), directory(data[1:], 0o700),
                directory("var/run/postgresql"),
                file("etc/passwd", f"root:x:0:0::/root:/bin/sh\n{user}:x:999:999::/:/bin/sh\n"),
                file("etc/group", f"root:x:0:\n{user}:x:999:\n"))
    return [busybox_layer(), programs(user), top], {
        "Entrypoint": ["/entrypoint"], "ExposedPorts": {f"{port}/tcp": {}}, "Volumes": {data: {}},
        "Env": [PATH, *variables], **config}


def client_image():
    """Stands in for Node's image. It has both clients, and `npm X` runs the project's X.sh."""
    npm = layer(file("bin/npm", '#!/bin/sh\nexec sh -e "./$1.sh"\n', 0o755))
    return [busybox_layer(), programs("postgres"), programs("redis"), npm], {"Env": [PATH]}


IMAGES = {
    "postgres:16": lambda: server_image("postgres", POSTGRES, 5432, "/db", ["PGDATA=/db"],
                                        Cmd=["postgres"], StopSignal="SIGINT"),
    "redis:7": lambda: server_image("redis", REDIS, 6379, "/data", Cmd=["redis-server"],
                                    WorkingDir="/data"),
    "node:22": client_image,
}


def archive(session, name):
    """As Session.archive, for one of IMAGES."""
    path = session.dir / f"{name.replace(':', '-')}.tar"
    if not path.exists():
        layers, config = IMAGES[name]()
        oci_archive(path, layers, config=config)
    return path
