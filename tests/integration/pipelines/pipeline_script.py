"""The manual's pipelines, as an ordinary user, with the real PostgreSQL and Redis."""

import json
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import SLOWDOWN, as_identity, services
from harness.internet import OTHER_SERVER
from harness.manual import examples, run_script
from harness.projects import Project

pytest_plugins = ["harness.network"]
pytestmark = [as_identity("user"), pytest.mark.images(*services.IMAGES)]

TESTS = """
sql() { psql "$DATABASE_URL" -qAt -v ON_ERROR_STOP=1 -c "$1"; }
redis() { redis-cli -u "$REDIS_URL" "$@"; }
sql "create table seen (name text); insert into seen values ('$(cat name)')"
redis rpush seen "$(cat name)"
wget -qO- http://registry.npmjs.org/meet
wget -qO- http://denied.test/ || true
relayed="copy (select) to program 'wget -qO- http://denied.test/'"
if sql "$relayed"; then exit 9; fi
sql "create table ids (id text); copy ids from program 'id -u'"
echo "<testsuite sql='$(sql 'select * from seen, ids')' redis='$(redis lrange seen 0 -1)'/>" \
    >junit.xml
[ "$(cat name)" = passes ] || exit 3
"""


def test_two_pipelines_at_once(cowfold, internet):
    (script,) = examples("cowfold-ci.7", "sh", "A PIPELINE WITH SERVICES")
    denied = internet.web("denied.test", address=OTHER_SERVER, https=None)
    registry = internet.web("registry.npmjs.org", https=None)
    on_the_host = []

    def look():
        on_the_host.append(subprocess.check_output(["ss", "-Hltn"], text=True))

    # Neither job reads its databases back until both have written to theirs.
    meeting = threading.Barrier(2, look, timeout=60 * SLOWDOWN)
    registry.answer = lambda request: (200, {}, b"%d\n" % meeting.wait())
    exits = {"passes": 0, "fails": 3}
    projects = {name: Project(cowfold, {"test.sh": TESTS, "name": name}, name) for name in exits}
    with ThreadPoolExecutor() as pool:
        for run in [pool.submit(run_script, cowfold, script, projects[name], status)
                    for name, status in exits.items()]:
            run.result()

    (listening,) = on_the_host
    assert ":53 " in listening and ":5432" not in listening and ":6379" not in listening
    assert denied.connections == 0 and "denied.test" not in internet.queries
    for name, project in projects.items():
        assert (project / "results/junit.xml").read_text() == \
            f"<testsuite sql='{name}|999' redis='{name}'/>\n"
        report = json.loads((project / "report.json").read_text())
        assert report["commandExitCode"] == exits[name]
        assert [each["destination"] for each in report["connections"]["denied"]] == ["denied.test"]
        last_run = (project / "db.log").read_text().rpartition("ready to accept connections")[2]
        assert "fast shutdown request" in last_run and "system is shut down" in last_run
        assert "DB saved on disk" in (project / "cache.log").read_text()
    cowfold.wait_until_clean()
    assert not [*cowfold.store.glob("networks/*"), *cowfold.store.glob("caches/*"),
                *cowfold.store.glob("names/*")]


def test_a_script_written_for_docker(cowfold):
    (script,) = examples("cowfold-ci.7", "sh", "MOVING FROM DOCKER")
    assert "PONG\n" in run_script(cowfold, script)
    cowfold.wait_until_clean()
