"""Docker's commands for looking: ps, inspect, images, info and version, with formats and filters;
and its save and load."""

import json
import os
import tarfile

import pytest

from harness import as_identity
from harness.archives import busybox_layer, oci_archive


def lines(cowfold, *arguments):
    return cowfold(*arguments).stdout.splitlines()


def store_image(cowfold, name, **config):
    archive = oci_archive(cowfold.home / "image.tar", [busybox_layer()], config=config)
    cowfold("image", "import", archive, *([name] if name else []))


@pytest.fixture
def three(cowfold):
    """A healthy service, a job that has failed, and one that is yet to start."""
    web = cowfold("run", "-d", "--wait", "--health-cmd=true", "--name=web", "-p", "80",
                  "--label=job=1", "--label=tier=a\x1b[2J", "-e", "KEY=hunter2",
                  "--cache", "data:/data", "busybox", "sleep", "600").stdout.strip()
    cowfold("run", "-d", "--name=web-test", "--label=job=1", "host", "sh", "-c", "exit 3")
    cowfold("wait", "web-test")
    cowfold("create", "--name=later", "--label=job=2", "busybox", "true")
    return web


@as_identity("root", "user")
def test_ps_filters(cowfold, three):
    for arguments, names in [
            ("ps", "web later"), ("container ls", "web later"), ("ps -l", "later"),
            ("ps -a", "web web-test later"), ("ls", "web web-test later"),
            ("ps -af name=web", "web web-test"), ("ps -af name=^/web$", "web"),
            ("ps -af name=^web$ -f name=lat", "web later"),
            ("ps -af label=job=1 -f label=tier", "web"), ("ps -af label!=job=1", "later"),
            ("ps -f status=exited", "web-test"), ("ps -f status=created", "later"),
            ("ps -f status=running -f name=test", ""), ("ps -f exited=3", "web-test"),
            ("ps -f exited=0", ""), ("ps -f health=healthy", "web"),
            (f"ps -f id={three[:8]}", "web"), ("ps -af id=", ""), ("ps -af volume=data", "web"),
            ("ps -af ancestor=busybox:latest", "web later"), ("ps -af until=1h", ""),
            ("ps -af until=2999-01-01T00:00:00Z", "web web-test later")]:
        assert lines(cowfold, *arguments.split(), "--format={{.Names}}") == names.split(), arguments
    table = cowfold("ps", "-a").stdout
    assert "running (healthy)" in table and "exited (3)" in table
    assert [row.get("main") for row in cowfold("ls", "--json").json()] == [
        {"running": True, "health": "healthy"}, {"running": False, "exitCode": 3}, None]
    cowfold("container", "rm", "-fv", *lines(cowfold, "ps", "-aq", "--filter", "label=job"))
    assert lines(cowfold, "ps", "-aq") == []


def test_formats(cowfold, three):
    port = cowfold("port", "web", "80").stdout.strip().split(":")[1]
    for template, text in [
            ("{{.State.Running}} {{ .State.Status }} {{.Name}} {{.Id}}",
             f"true running /web {three}"),
            ("{{json .State.Health.Status}}", '"healthy"'),
            ("{{if .Config.Healthcheck}}{{print .State.Health.Status}}{{end}}", "healthy"),
            ('{{(index (index .NetworkSettings.Ports "80/tcp") 0).HostPort}}', port),
            ("{{range $p, $c := .NetworkSettings.Ports}}{{$p}} {{(index $c 0).HostIp}}{{end}}",
             "80/tcp 127.0.0.1"),
            ('{{index .Config.Labels "job"}}|{{index .Config.Labels "no"}}|', "1||"),
            ("{{.Config.Labels.tier}} {{.Config.Labels.no}}", "a\\x1b[2J <no value>"),
            ("{{range .Mounts}}{{println .Name .Destination}}{{end}}", "data /data\n"),
            ('{{if eq .Path "sh"}}a{{else if and .Args (not .State.Dead)}}b{{else}}c{{end}}', "b"),
            ("{{with .State}}{{.ExitCode}} {{$.Path | upper}}{{end}}", "0 SLEEP"),
            ('a {{- printf "%s=%d%%" .Path (len .Args) -}} \n b\\tc', "asleep=1%b\tc"),
            ('{{join (split .Name "e") `}}`}} {{.Args}}', "/w}}b [600]")]:
        assert cowfold("inspect", "-f", template, "web").stdout == text + "\n", template
    assert lines(cowfold, "inspect", "-f", "{{.State.ExitCode}} {{json .State.Health}}", "web-test",
                 "later") == ["3 null", "0 null"]
    whole = cowfold("container", "inspect", "web")
    assert whole.json()[0]["State"]["Health"]["Log"][0]["ExitCode"] == 0
    assert "hunter2" not in whole.stdout and cowfold("inspect", "web").json()["name"] == "web"

    assert lines(cowfold, "ps", "-a", "--format",
                 r'table {{.Names}}\t{{.Label "job"}}\t{{.State}}') == [
        "NAMES      job   STATE", "web        1     running", "web-test   1     exited",
        "later      2     created"]
    rows = [json.loads(line) for line in lines(cowfold, "ps", "-a", "--format", "json")]
    assert [row["Status"].split()[0] for row in rows] == ["Up", "Exited", "Created"]
    assert (rows[0]["ID"], rows[0]["Ports"]) == (three[:12], f"127.0.0.1:{port}->80/tcp")
    assert all(key.isalpha() for key in rows[0])

    for template, cause in [("{{.Name}}{{.Stat.Running}}", "Did you mean 'State'"),
                            ("{{.State.Health.Status}}", ".Health has no fields"),
                            ("{{index .Args 9}}", "`index`"), ("{{$x}}", "no variable $x")]:
        result = cowfold("inspect", "-f", template, "web", "later", expect=1)
        assert cause in result.stderr and result.stdout == ""


def test_a_bad_format_or_filter_is_refused_even_with_nothing_to_list(cowfold):
    for option, cause in [
            ("--format={{.Names", "expected }}"), ("--format={{if .A}}", "expected {{end}}"),
            ("--format={{end}}", "belongs to nothing"), ("--format={{jsn .}}", "'json'"),
            ('--format={{"a}}', "a whole string"), ("--format={{}}", "a field"),
            ("--format={{" + "(" * 9000, "less nesting"),
            ("--format=" + "{{if .A}}" * 9000, "less nesting"),
            ("--format={{if .A}}" + "{{else if .A}}" * 9000, "less nesting"),
            ("--filter=nme=a", "'name'"), ("--filter=name", "KEY=VALUE"),
            ("--filter=status=exitd", "'exited'"), ("--filter=name=[", "regular expression"),
            ("--filter=name!=a", "unknown filter"), ("--filter=until=soon", "not a time")]:
        assert cause in cowfold.refuse("ps", option), option[:40]


def test_images(cowfold):
    store_image(cowfold, "app:1", Labels={"ci": "yes"}, Env=["A=1"])
    store_image(cowfold, "app:2", Labels={"ci": "yes"}, Env=["A=1"])
    store_image(cowfold, "localhost:5000/team/tool")
    for arguments, names in [("app", "app:1 app:2"), ("app:2", "app:2"), ("nope", ""),
                             ("-f reference=*/*/to*", "localhost:5000/team/tool:latest"),
                             ("-af label=ci=yes", "app:1 app:2"), ("-f dangling=true", "")]:
        assert lines(cowfold, "images", *arguments.split(),
                     "--format={{.Repository}}:{{.Tag}}") == names.split(), arguments
    (short,) = lines(cowfold, "image", "list", "-q", "app")
    for inspect in [["inspect"], ["image", "inspect"]]:
        assert lines(cowfold, *inspect, "-f", "{{.Id}} {{.RepoTags}} {{.Config.Env}}", "app:1") == [
            lines(cowfold, "images", "-q", "--no-trunc", "app")[0] + " [app:1 app:2] [A=1]"]
    cowfold.refuse("container", "inspect", "app:1")
    cowfold("rmi", "-f", short, "absent")
    assert lines(cowfold, "images", "-q", "app") == []


@as_identity("root", "user")
def test_save_and_load_several(cowfold):
    store_image(cowfold, "a:1", Env=["WHO=a"])
    store_image(cowfold, "b:1", Env=["WHO=b"])
    cowfold("save", "-o", "both.tar", "a:1", "b:1", "a:1")
    with tarfile.open(cowfold.home / "both.tar") as archive:
        assert len(archive.getnames()) == len(set(archive.getnames()))
        listed = json.load(archive.extractfile("manifest.json"))
    assert [len(image["Layers"]) for image in listed] == [1, 1, 1]
    piped = cowfold.spawn("save", "a:1", "b:1").communicate()[0]
    assert not (cowfold.home / "b:1").exists()
    cowfold("rmi", "a:1", "b:1")
    assert set(lines(cowfold, "load", "-i", "both.tar")) == {"Loaded image: a:1",
                                                             "Loaded image: b:1"}
    cowfold("rmi", "a:1", "b:1")
    loader = cowfold.spawn("load", "-q")
    assert loader.communicate(piped)[0].count(b"Loaded image: ") == 2
    for name in "ab":
        assert cowfold("run", f"{name}:1", "sh", "-c", "echo $WHO").stdout == f"{name}\n"
    cowfold("image", "save", "a:1", "one.tar")
    assert lines(cowfold, "image", "load", "one.tar", "c") == ["docker.io/library/c:latest"]
    cowfold.refuse("save", "-o", "none.tar", "a:1", "absent")
    assert not list(cowfold.home.glob("none.tar*"))


def test_networks_and_volumes(cowfold):
    cowfold("network", "create", "ci")
    cowfold("volume", "create", "--label", "job=1", "spare")
    cowfold.create("--name=db", "--network=ci", "--cache=data:/data")
    cowfold.create("--name=outsider")
    (address,) = lines(cowfold, "inspect", "db", "-f",
                       "{{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}")
    assert f"inet {address}/" in cowfold.exec("db", "ip address")
    assert lines(cowfold, "ps", "-f", "network=ci", "--format", "{{.Names}} {{.Networks}}") == [
        "db ci"]
    for chosen, names in [("dangling=1", ["spare 1"]), ("dangling=false", ["data "]),
                          ("name=^d", ["data "]), ("until=1h", [])]:
        assert lines(cowfold, "volume", "ls", "-f", chosen,
                     '--format={{.Name}} {{.Label "job"}}') == names
    assert "true or false" in cowfold.refuse("volume", "ls", "-f", "dangling=maybe")
    assert lines(cowfold, "volume", "inspect", "-f", "{{.Mountpoint}}", "data") == [
        str(cowfold.store / "caches/data")]


def test_info_and_version(cowfold):
    number = cowfold("--version").stdout.split()[1]
    assert lines(cowfold, "version") == [f"cowfold {number}"]
    assert lines(cowfold, "version", "--format", "{{.Server.Version}}") == [number]
    cowfold("stop", cowfold.create())
    assert "ContainersStopped: 1" in lines(cowfold, "info")
    assert lines(cowfold, "system", "info", "-f", "{{.DockerRootDir}} {{.Architecture}}") == [
        f"{cowfold.store} {os.uname().machine}"]
    assert "system df" in cowfold("system", "--help").stdout
