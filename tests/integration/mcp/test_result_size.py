"""Results fit their client: the order of their keys, and --max-result."""

import base64
import json
import os

import pytest

MOST = 4096


@pytest.fixture
def small(cowfold):
    """A server with the least --max-result, none of whose results may pass it."""
    server = cowfold.mcp("--default-image", "busybox", "--max-result", "4k")
    yield server
    for line in server.lines:
        for block in json.loads(line)["result"].get("content", []):
            assert len(block["text"].encode()) <= MOST


def test_the_start_of_a_result_has_the_status_and_stderr(server):
    for errors in ["", "seq 90000 >&2;"]:
        command = f"seq 90000; echo broken >&2; {errors} exit 3"
        start = server.call_raw("execute_command", {"command": command})["content"][0]["text"][:400]
        assert '"exitCode":3' in start and '"timedOut":false' in start
        assert '"stderr":"broken' in start and '"outputLog"' in start


@pytest.mark.parametrize("noise", ["seq 1500", "seq 90000", "head -c 900 /dev/zero",
                                   "yes '€\"😀\\' | head -n 999", "head -c 9000 /dev/urandom"])
def test_both_streams_keep_their_ends(small, noise):
    both = f"echo first; {noise}; echo last"
    result = small.call("execute_command", command=f"{both}; ({both}) >&2; exit 3")
    assert (result["exitCode"], result["truncated"]) == (3, True) and result["outputLog"]
    for text in [result["stdout"], result["stderr"]]:
        assert text.startswith("first\n") and text.endswith("last\n") and "[... cut" in text
        assert len(json.dumps(text)) > MOST / 3


def test_a_short_stderr_stays_whole_and_the_log_has_the_rest(small):
    result = small.call("execute_command", command="seq 2000; seq 200 >&2")
    assert result["stderr"] == "".join(f"{n + 1}\n" for n in range(200))
    page, logged = {"cursor": None, "more": True}, ""
    while page["more"]:
        page = small.call("process_logs", name=result["outputLog"], cursor=page["cursor"])
        logged += page["output"]
    assert sorted(map(int, logged.split())) == sorted([*range(1, 2001), *range(1, 201)])


@pytest.mark.parametrize("data", [b'"\x01\xe2\x82\xac' * 3000, os.urandom(9000), b"a" * 9000,
                                  b"a" * 2900 + b"\xff"], ids=["escaped", "binary", "long", "late"])
def test_pages_of_a_file_join_up(small, data):
    path = "/".join(["d" * 250] * 12)
    small.call("write_file", path=path, content=base64.b64encode(data).decode(), encoding="base64")
    page, joined = {"nextByteOffset": 0, "truncated": True}, b""
    while page["truncated"]:
        page = small.call("read_file", path=path, byteOffset=page["nextByteOffset"])
        content = page["content"].encode()
        joined += base64.b64decode(content) if page["encoding"] == "base64" else content
    assert joined == data


def test_pages_of_lines_join_up(small):
    small.sh("seq 3000 >lines")
    page, joined = {"nextOffset": 0, "truncated": True}, ""
    while page["truncated"]:
        page = small.call("read_file", path="lines", offset=page["nextOffset"], limit=2000)
        joined += page["content"]
    assert joined == "".join(f"{n + 1}\n" for n in range(3000))


def test_a_list_loses_its_end_and_says_so(small):
    made = small.call("execute_command", command="touch $(seq 1000 1300)", reportChanges=True)
    assert made["changesTruncated"] and not made["truncated"] and len(made["changes"]) > 30
    listed = small.call("list_files")
    assert listed["truncated"] and listed["entries"][30]["path"] == "1030"
    small.create(labels={f"label{n}": "x" * 50 for n in range(200)})
    assert "cut to fit" in small.call("list_sandboxes")["warnings"][0]


def test_an_error_fits_too(small):
    assert small.refuse("read_file", path="/" + "\x01" * 3000)["hint"].startswith("Use a path")


def test_a_size_too_small_for_any_result_is_refused(cowfold):
    assert "--max-result" in cowfold("mcp", "--max-result", "100", expect=2).stderr
