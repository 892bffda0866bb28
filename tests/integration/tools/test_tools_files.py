"""write_file and read_file."""

import base64
import os
import random

import pytest

from harness import every_identity

PAGE = 64 << 10


@every_identity
def test_write_then_read(server):
    text = 'é 😀 "quoted" \\ $(id) \x1b[0m\r\n\ttab\n'
    size = len(text.encode())
    written = server.call("write_file", path="made/on/the way.txt", content=text)
    assert (written["success"], written["bytesWritten"]) == (True, size)
    assert written["path"].endswith("made/on/the way.txt")
    assert server.sh("cat 'made/on/the way.txt'") == text
    read = server.call("read_file", path="/workspace/made/on/the way.txt")
    assert (read["content"], read["size"], read["encoding"]) == (text, size, "utf8")
    assert read["truncated"] is False


def test_empty_content_and_append(server):
    server.call("write_file", path="note", content="old")
    assert server.call("write_file", path="note", content="")["bytesWritten"] == 0
    assert server.call("read_file", path="note")["content"] == ""
    for path in ["note", "note", "new/note"]:
        server.call("write_file", path=path, content="ab", append=True)
    assert server.sh("cat note new/note") == "ababab"


def test_nul_is_valid_content(server):
    assert server.call("write_file", path="note", content="a\0b")["bytesWritten"] == 3
    assert server.sh("od -An -tx1 note").split() == ["61", "00", "62"]


def read_whole(server, path):
    data, offset = b"", 0
    while True:
        page = server.call("read_file", path=path, byteOffset=offset)
        chunk = page["content"].encode()
        chunk = base64.b64decode(chunk) if page["encoding"] == "base64" else chunk
        assert 0 < len(chunk) <= PAGE
        data += chunk
        if not page["truncated"]:
            return data
        offset = page["nextByteOffset"]


def test_binary_files_travel_as_base64(server):
    data = random.Random(3).randbytes(3 * PAGE + 1)
    server.call("write_file", path="blob", content=base64.b64encode(data).decode(),
                encoding="base64")
    assert read_whole(server, "blob") == data
    server.call("write_file", path="text", content="hi")
    assert server.call("read_file", path="text", encoding="base64")["content"] == "aGk="


def test_bad_base64_writes_nothing(server):
    server.call("write_file", path="note", content="kept")
    refusal = server.refuse("write_file", path="note", content="!!not base64", encoding="base64")
    assert "base64" in refusal["message"]
    assert server.sh("cat note; ls -A") == "keptnote\n"


def test_one_long_line_is_paged_on_character_boundaries(server):
    text = "x" + "😀" * (PAGE // 2)
    server.call("write_file", path="long", content=text)
    first = server.call("read_file", path="long")
    assert (first["encoding"], first["size"]) == ("utf8", len(text.encode()))
    assert read_whole(server, "long").decode() == text


def test_reading_by_lines(server):
    server.sh("seq 0 29999 >numbers")
    page = server.call("read_file", path="numbers", offset=20000, limit=2)
    assert (page["content"], page["nextOffset"]) == ("20000\n20001\n", 20002)
    first = server.call("read_file", path="numbers")
    assert first["truncated"] is True
    following = server.call("read_file", path="numbers", offset=first["nextOffset"], limit=1)
    assert (first["content"] + following["content"]).split() == [
        str(n) for n in range(first["nextOffset"] + 1)]
    assert server.call("read_file", path="numbers", offset=30000)["content"] == ""


def test_a_large_write(server):
    assert server.call("write_file", path="big", content="0123456\n" * (1 << 19))["success"]
    assert server.sh("wc -c <big; uniq big") == f"{4 << 20}\n0123456\n"


def test_a_huge_file_is_read_a_page_at_a_time(server):
    server.sh("truncate -s 50G sparse")
    page = server.call("read_file", path="sparse", byteOffset=40 << 30)
    assert (page["size"], page["nextByteOffset"]) == (50 << 30, (40 << 30) + PAGE)


def test_writing_replaces_atomically_and_keeps_the_mode(server):
    server.sh("echo old >script; chmod 750 script; ln script /tmp/old")
    server.call("write_file", path="script", content="new\n")
    server.call("write_file", path="fresh", content="")
    seen = server.sh("stat -c %a script fresh; cat script /tmp/old; ls -A")
    assert seen.split() == ["750", "644", "new", "old", "fresh", "script"]


def test_unusual_names_are_ordinary(server):
    names = ["..data", "a..b", "-rf", "$(touch x)", "a\nb", "é", "*", "dir/..x/y"]
    for name in names:
        server.call("write_file", path=name, content=name)
    assert [server.call("read_file", path=name)["content"] for name in names] == names
    assert server.call("read_file", path="./dir//..x/y")["content"] == "dir/..x/y"


def test_paths_that_leave_the_workspace_are_refused(server):
    server.sh("echo canary >/outside; mkdir /workspace2 sub; echo canary >/workspace2/outside; "
              "ln -s /outside absolute; ln -s ../outside relative; ln -s / root; "
              "ln -s /created dangling; ln -s /proc/self/root magic")
    for path in ["../outside", "sub/../../outside", "/outside", "/workspace/../outside",
                 "/workspace2/outside", "absolute", "relative", "root/outside", "root/new/file",
                 "dangling", "magic/outside", "a\0b", "C:\\outside", "c:/outside", ".."]:
        server.refuse("read_file", path=path)
        server.refuse("write_file", path=path, content="overwritten")
        server.refuse("write_file", path=path, content="appended", append=True)
    assert server.sh("cat /outside /workspace2/outside; ! ls /created /new") == "canary\n" * 2
    assert server.sh("echo $(ls -A)") == "absolute dangling magic relative root sub\n"


def test_links_within_the_workspace_are_followed(server):
    server.sh("mkdir real; echo old >real/file; ln -s real dir; ln -s real/file file")
    assert server.call("read_file", path="dir/file")["content"] == "old\n"
    server.call("write_file", path="dir/other", content="other\n")
    server.call("write_file", path="file", content="new\n")
    assert server.sh("cat real/other real/file; readlink file") == "other\nnew\nreal/file\n"


def test_a_replaced_workspace_does_not_lead_to_the_host(server, tmp_path):
    tmp_path.chmod(0o777)
    (tmp_path / "canary").write_text("host-secret")
    server.sh(f"cd /; rmdir /workspace; ln -s {tmp_path} /workspace")
    server.refuse("read_file", path="canary")
    server.call_raw("write_file", {"path": "planted", "content": "x"})
    assert os.listdir(tmp_path) == ["canary"]


@pytest.mark.parametrize("path", ["fifo", "directory", "loop", "file/x", "x" * 300, "y/" * 3000],
                         ids=lambda path: path[:10])
def test_what_cannot_be_a_file_is_refused_without_hanging(server, path):
    server.sh("mkfifo fifo; mkdir directory; ln -s loop loop; touch file")
    server.refuse("read_file", path=path)
    server.refuse("write_file", path=path, content="x")
    server.refuse("write_file", path=path, content="x", append=True)
    assert server.sh("echo alive") == "alive\n"


def test_a_missing_file_is_named(server):
    assert "nowhere.txt" in server.refuse("read_file", path="nowhere.txt")["message"]


def test_file_tools_have_only_the_workloads_privileges(cowfold):
    server = cowfold.mcp("--default-image", "busybox", "--cap-drop", "ALL")
    server.sh("echo private >closed; chmod 0 closed; mkdir -m 500 locked")
    assert "denied" in server.refuse("read_file", path="closed")["message"].lower()
    server.refuse("write_file", path="locked/new", content="x")
