"""edit_file and list_files."""

import base64
import random

import pytest

from harness import SLOWDOWN

BOM = b"\xef\xbb\xbf"


def put(server, data):
    server.call("write_file", path="f", content=base64.b64encode(data).decode(), encoding="base64")


def get(server):
    return base64.b64decode(server.call("read_file", path="f", encoding="base64")["content"])


def test_edits_keep_everything_else(server):
    for before, find, replace, after in [
        (b"a = 1\nb = 2", "b = 2", "b = $1 \\0 &", b"a = 1\nb = $1 \\0 &"),
        (b"a\nb\nc\n", "b\n", "", b"a\nc\n"),
        (b"a\r\nb\r\nc\r\n", "a\nb", "x\ny\nz", b"x\r\ny\r\nz\r\nc\r\n"),
        (b"a\r\nb\r\n", "a\r\nb", "x\r\ny", b"x\r\ny\r\n"),
        (b"a\nb\n", "a\r\nb", "x\r\ny", b"x\ny\n"),
        (b"a\nb\nc\r\nd\r\ne\n", "a\nb", "x\ny", b"x\ny\nc\r\nd\r\ne\n"),
        (b"a\nb\nc\r\nd\r\ne\n", "c\nd", "x\ny", b"a\nb\nx\r\ny\r\ne\n"),
        (BOM + b"a\r\nb\r\n", "a", "x", BOM + b"x\r\nb\r\n"),
        (BOM + b"a\n", "\ufeffa", "x", BOM + b"x\n"),
        (b"caf\xe9 \0 old", "old", "new", b"caf\xe9 \0 new"),
    ]:
        put(server, before)
        assert server.call("edit_file", path="f", find=find, replace=replace)["replacements"] == 1
        assert get(server) == after


def test_the_mode_and_owner_are_kept(server):
    server.sh("echo old >f; chown 12:34 f; chmod 751 f")
    server.call("edit_file", path="f", find="old", replace="new")
    assert server.sh("stat -c '%a %u:%g' f; cat f; ls -A") == "751 12:34\nnew\nf\n"


def test_replace_all_agrees_with_python(server):
    chance = random.Random(5)
    for _ in range(25):
        find, replace = ("".join(chance.choices("ab\né", k=chance.randint(n, 3))) for n in (1, 0))
        text = "".join(chance.choices("ab\né", k=40)) + find
        put(server, text.encode())
        result = server.call("edit_file", path="f", find=find, replace=replace, replaceAll=True)
        assert result["replacements"] == text.count(find)
        assert get(server).decode() == text.replace(find, replace)


def test_a_failed_edit_explains_and_changes_nothing(server):
    source = b"import os\ntotal = price * count\nprint(total)\n}\n}\n}\n"
    for data, find, shown in [
        (source, "total = price*count", "2: total = price * count"),
        (source, "total", "3: print(total)"),
        (source, "}\n}", "5: }"),  # the two matches overlap
        (source, "", "find"),
        (b"", "total", "nothing"),
        ("total\n".encode("utf-16"), "total", "UTF-8"),
    ]:
        put(server, data)
        assert shown in server.refuse("edit_file", path="f", find=find, replace="x")["message"]
        assert get(server) == data


def test_what_cannot_be_edited_is_named(server):
    server.sh("mkfifo fifo; mkdir directory; truncate -s 10G huge; ln -s /etc/passwd outward")
    for path in ["fifo", "directory", "huge", "outward", "missing", "../etc/passwd"]:
        assert path in server.refuse("edit_file", path=path, find="root", replace="x")["message"]


def test_edits_of_a_large_file_take_linear_time_and_bounded_memory(bulk_server):
    server = bulk_server
    server.sh("yes a | head -c 8000000 >f")
    server.refuse("edit_file", path="f", find="a\n" * 5000 + "b", replace="")
    server.refuse("edit_file", path="f", find="a\n" * 5000, replace="")
    server.refuse("edit_file", path="f", find="a", replace="x" * 10000, replaceAll=True)
    assert server.cpu_seconds() < 10 * SLOWDOWN


def test_concurrent_edits_are_all_kept(server):
    server.sh("seq 100 119 >f")
    calls = [server.begin("edit_file", path="f", find=str(n), replace="x") for n in range(100, 120)]
    assert [server.result(call).get("replacements") for call in calls] == [1] * 20
    assert get(server) == b"x\n" * 20


def paths(server, **arguments):
    return [entry["path"] for entry in server.call("list_files", **arguments)["entries"]]


def test_list_types_and_sizes(server):
    assert server.call("list_files") == {"entries": [], "truncated": False}
    server.sh("mkdir d; touch d/inner .hidden; echo four >f; mkfifo p; ln -s /etc l")
    listed = server.call("list_files")["entries"]
    assert [(entry["path"], entry["type"]) for entry in listed] == [
        (".hidden", "file"), ("d", "directory"), ("f", "file"), ("l", "symlink"), ("p", "special")]
    assert listed[2]["size"] == 5
    assert paths(server, depth=9) == [".hidden", "d", "d/inner", "f", "l", "p"]


def test_list_by_path_depth_and_glob(server):
    server.sh("mkdir -p src/a/b; touch top.c src/one.c src/one.h src/a/b/deep.c")
    assert paths(server, path="/workspace/src") == ["src/a", "src/one.c", "src/one.h"]
    assert paths(server, depth=2) == ["src", "src/a", "src/one.c", "src/one.h", "top.c"]
    assert paths(server, glob="*.c") == ["src/a/b/deep.c", "src/one.c", "top.c"]
    assert paths(server, glob="*.c", depth=2) == ["src/one.c", "top.c"]
    assert paths(server, glob="src/**/*.c") == ["src/a/b/deep.c", "src/one.c"]
    assert paths(server, glob="./src/*.h") == ["src/one.h"]
    assert paths(server, path="src", glob="/workspace/src/*.h") == ["src/one.h"]
    assert paths(server, path="src", glob="a/*") == ["src/a/b"]


def test_list_odd_names(server):
    server.sh(r"""touch -- -rf ' space' "$(printf 'a\nb')" $(printf '\376 \377')""")
    listed = paths(server)
    assert len(set(listed)) == 5 and {"-rf", " space", "a\nb"} < set(listed)


@pytest.mark.parametrize("script", [
    "mkdir many; cd many; seq 1500 | xargs touch",
    "mkdir -p $(seq 70 | tr '\\n' /)",
    "long=$(printf '\\1%.0s' $(seq 250)); mkdir -p $long/$long/$long; cd $long/$long/$long; "
    "seq 900 | xargs touch",
    "mkdir -m 0 closed",
], ids=["many", "deep", "long", "unreadable"])
def test_a_partial_list_says_so(cowfold, script):
    server = cowfold.mcp("--default-image", "busybox", "--cap-drop", "ALL")
    server.sh(f"touch zebra; {script}")
    result = server.call("list_files", glob="*")
    assert result["truncated"] is True and len(result["entries"]) <= 1000
    assert "zebra" in [entry["path"] for entry in result["entries"]]


def test_list_refuses_what_is_not_a_workspace_directory(server):
    server.sh("touch file; ln -s /etc outward")
    for path in ["file", "outward", "missing", "/etc", ".."]:
        assert path in server.refuse("list_files", path=path)["message"]
