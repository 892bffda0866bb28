"""execute_command's reportChanges."""

import os

from harness import every_identity


def changed_by(server, command):
    result = server.call("execute_command", command=command, reportChanges=True)
    assert (result["exitCode"], result["changesTruncated"]) == (0, False), result
    return {change["path"]: change["kind"] for change in result["changes"]}


@every_identity
def test_only_what_that_command_changed_is_listed(server):
    server.sh("echo 1 >old; echo 1 >doomed; echo 1 >same; mkdir d; echo 1 >d/f")
    assert changed_by(server, "echo 2 >old; rm -r doomed d /bin/vi; mkdir -p a/b empty;"
                              "touch a/b/new /tmp/t; cat same; chmod 600 /etc/passwd") == {
        "old": "modified", "doomed": "deleted", "d/f": "deleted", "/bin/vi": "deleted",
        "a/b/new": "added", "empty": "added", "/tmp/t": "added", "/etc/passwd": "modified"}
    assert changed_by(server, "true") == {}
    assert changed_by(server, "echo 3 >old") == {"old": "modified"}
    assert "changes" not in server.call("execute_command", command="echo 4 >old")


def test_changes_on_top_of_a_snapshot(server):
    server.sh("echo 1 >kept; echo 1 >gone; echo 1 >opened")
    server.call("snapshot_sandbox")
    assert changed_by(server, "echo 2 >>kept; rm gone; : >>opened") == {
        "kept": "modified", "gone": "deleted"}


@every_identity
def test_projects_binds_and_caches_are_covered(machine, cowfold):
    owner = cowfold.identity.uid
    project, bound = machine.mkdir("project", owner), machine.mkdir("bound", owner)
    for path in (project / "p", project / "q", bound / "b", bound / "c"):
        path.write_text("host\n")
        os.chown(path, owner, owner)
    server = cowfold.mcp("--default-image", "busybox", "--project", project,
                         "-v", f"{bound}:/data:rw", "--cache", "npm:/cache")
    assert changed_by(server, "echo x >p; rm /data/b; touch /cache/k") == {
        "p": "modified", "/data/b": "deleted", "/cache/k": "added"}
    (project / "q").write_text("the host's own edit\n")
    assert changed_by(server, "cat q") == {}


def test_a_long_list_says_that_it_was_cut(server):
    result = server.call("execute_command", command="seq 600 | xargs touch", reportChanges=True)
    assert (len(result["changes"]), result["changesTruncated"]) == (500, True)


def test_generated_files_were_there_before(server):
    assert changed_by(server, "touch x; rm x; echo >>/etc/hosts; rm /etc/hostname") == {
        "/etc/hosts": "modified", "/etc/hostname": "deleted"}


def test_writing_over_hidden_files_tells_nothing_of_them(machine, cowfold):
    project = machine.mkdir("project")
    (project / "keys").mkdir()
    (project / "keys/name").write_text("secret\n")
    (project / ".env").write_text("guess\n")
    server = cowfold.mcp("--default-image", "busybox", "--project", project, "--hide", "keys")
    assert changed_by(server, "mkdir keys; echo guess >.env") == {"keys": "added", ".env": "added"}


def test_nothing_in_a_writable_bind_goes_unlisted(machine, cowfold):
    server = cowfold.mcp("--default-image", "busybox", "-v", f"{machine.mkdir('out')}:/out:rw")
    assert changed_by(server, "chmod 777 /out; mknod /out/whiteout c 0 0") == {
        "/out": "modified", "/out/whiteout": "added"}
