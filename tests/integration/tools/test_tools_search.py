"""search_files, and what it shares with list_files: globs, binaries and what git ignores."""

import os
import random
import re
import subprocess

import pytest
from harness.identity import every_identity


def write(top, files):
    for name, content in files.items():
        path = top / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())


def git(top, *arguments):
    return subprocess.check_output(
        ["git", "-c", "user.name=t", "-c", "user.email=t@t", "-C", top, *arguments], text=True,
        env={"PATH": os.environ["PATH"]})


@pytest.fixture
def top(cowfold):
    path = cowfold.home / "project"
    path.mkdir()
    return path


def places(client, pattern, **arguments):
    result = client.call("search_files", pattern=pattern, **arguments)
    assert not result["truncated"], result
    return [(match["path"], match["line"]) for match in result["matches"]]


def paths(client, pattern="needle", **arguments):
    return [path for path, _ in places(client, pattern, **arguments)]


@every_identity
def test_a_search_needs_nothing_of_the_image(cowfold):
    client = cowfold.mcp("--default-image", "busybox")
    client.call("write_file", path="src/a.py", content="one\ndef parse_12(x):\nthree\nfour")
    client.sh("chmod 0 /bin/busybox; rm -rf /bin /usr")
    match = {"path": "src/a.py", "line": 2, "text": "def parse_12(x):"}
    assert client.call("search_files", pattern=r"def \w+_\d{2}\(") == {
        "matches": [match], "truncated": False}
    for path in "src", "/workspace/src/a.py":
        assert client.call("search_files", pattern="PARSE", ignoreCase=True, context=2, path=path)[
            "matches"] == [{**match, "before": ["one"], "after": ["three", "four"]}]
    assert paths(client, "PARSE") == []


def test_a_search_runs_as_the_sandboxes_user(cowfold, top):
    write(top, {"a": "needle", "b": "needle"})
    (top / "b").chmod(0o600)
    client = cowfold.mcp("--default-image", "busybox", "--project", top, "--user", "1234",
                         "--read-only", "--cap-drop", "ALL")
    result = client.call("search_files", pattern="needle")
    assert [match["path"] for match in result["matches"]] == ["a"] and result["truncated"]
    assert any("could not be read" in warning for warning in result["warnings"])


def test_matches_are_those_of_grep(cowfold, top):
    rng = random.Random(1)
    words = ["foo", "Foo", "bar", "(", ")", " ", " ", "\t", "12", "é", "É", "日本", "_", "\n", "\n"]
    sizes = {"empty": 0, "short": 5, "blocks": 3000}
    write(top, {name: "".join(rng.choices(words, k=size)) for name, size in sizes.items()})
    write(top, {"mapped": "........\n" * 40000 + "foo bar"})
    client = cowfold.mcp("--default-image", "busybox", "--project", top)
    for pattern in ["^$", "^foo", r"bar$", r"foo\s+bar", r"\([^)]*\)", r"^[^f.]*$", r"^.{2}$",
                    "(foo|12){2}", r"foo(?!\s)", r"(?<!\s)Foo", r"\Abar", r"12\z", r"12\s*+$",
                    "é?日", "[[:digit:]]_", r"\x{65e5}"]:
        for case in [], ["-i"]:
            found = subprocess.run(["grep", "-nP", *case, pattern, "blocks", "empty", "mapped",
                                    "short"], cwd=top, env={"LC_ALL": "C.UTF-8"}, text=True,
                                   stdout=subprocess.PIPE).stdout
            expected = [(name, int(line)) for name, line, _ in
                        (row.split(":", 2) for row in found.splitlines())]
            assert expected, pattern
            assert places(client, pattern, ignoreCase=bool(case), limit=5000) == expected, pattern


def test_no_shortcut_loses_a_match_of_a_random_pattern(cowfold, top):
    rng = random.Random(2)
    lines = ["".join(rng.choices("aabbc.] 2", k=rng.randrange(7))) for _ in range(150)]
    write(top, {"text": "\n".join(lines) + "\n"})
    client = cowfold.mcp("--default-image", "busybox", "--project", top)
    atoms = ["a", "b", "ab", "bc", r"\.", ".", "[]a]", r"[^\]b]", "(ab|c)", "(?:ba)", r"\x61",
             r"\w", r"\s", "]", "2", "[(|]"]
    for _ in range(150):
        pattern = "".join(rng.choice(atoms) + rng.choice([*[""] * 6, "?", "*", "+", "{0,2}", "|"])
                          for _ in range(rng.randrange(1, 5)))
        expected = [("text", n) for n, line in enumerate(lines, 1) if re.search(pattern, line)]
        assert places(client, pattern) == expected, pattern


def test_files_as_people_save_them(cowfold, top):
    write(top, {"bom": b"\xef\xbb\xbfneedle\n", "crlf": b"needle\r\nx\r\n", "open": b"needle",
                "latin": b"caf\xe9\nneedle\n\xe9 pin\n", "binary": b"\0\nneedle\n",
                "wide": "é" * 5000 + "pin" + "é" * 5000})
    client = cowfold.mcp("--default-image", "busybox", "--project", top)
    result = client.call("search_files", pattern="^needle$")
    assert [(match["path"], match["text"]) for match in result["matches"]] == [
        (name, "needle") for name in ["bom", "crlf", "latin", "open"]]
    assert result["skippedBinary"] == 1
    assert "binary" in paths(client, skipBinary=False)
    latin, wide = [match["text"] for match in client.call("search_files", pattern="pin")["matches"]]
    assert latin == "\ufffd pin"
    assert wide == "[...]" + "é" * 50 + "pin" + "é" * 148 + "[...]"
    listed = [{entry["path"] for entry in client.call("list_files", **skip)["entries"]}
              for skip in ({}, {"skipBinary": True})]
    assert listed[0] - listed[1] == {"binary"}


RULES = ("\ufeff*.log\r\n!keep.log\n# note\n/build/\nnode_modules/\ndocs/**/*.tmp\nout/**\n"
         "!out/kept\n\\#odd\nspace  \n*.py[co]\n**/cache\n{a,b}\n")
TREE = ["a.log", "keep.log", "forced.log", "build/x", "build/forced", "src/build/x", "src/b.log",
        "src/local", "local", "src/node_modules/m/i.js", "lib/node_modules", "docs/a.tmp",
        "docs/x/y/b.tmp", "src/docs/c.tmp", "out/x", "out/kept", "#odd", "# note", "space", "m.pyc",
        "m.py", "x/y/cache/z", "a", "{a,b}", "mine", "x/a.log"]


@pytest.mark.parametrize("kind", ["2", "4", "sha256", "worktree"])
def test_what_is_ignored_is_what_git_ignores(cowfold, top, kind):
    git(top, "init", "-q", *(["--object-format=sha256"] if kind == "sha256" else []))
    write(top, {".git/info/exclude": "mine\n", ".git/needle": "needle"})
    if kind == "worktree":
        git(top, "commit", "-q", "--allow-empty", "-m", "first")
        git(top, "worktree", "add", "-q", top.with_name("linked"))
        top = top.with_name("linked")
    write(top, {".gitignore": RULES, "src/.gitignore": "!*.log\n/local\n",
                **dict.fromkeys(TREE, "needle")})
    git(top, "add", "-f", "build/forced", "a", "m.py")
    git(top, "add", "-fN", "forced.log")
    if kind == "4":
        git(top, "update-index", "--index-version", "4")
    seen = set(git(top, "ls-files", "-co", "--exclude-standard").splitlines())
    client = cowfold.mcp("--default-image", "busybox", "--project", top)
    assert set(paths(client)) == seen & set(TREE)
    assert set(paths(client, path="x")) == set()
    assert set(paths(client, path="src")) == {"src/b.log", "src/build/x", "src/docs/c.tmp"}
    assert paths(client, path="src/node_modules") == ["src/node_modules/m/i.js"]
    assert paths(client, path="a.log") == ["a.log"]
    assert set(paths(client, skipIgnored=False)) >= set(TREE)
    listing = client.call("list_files", glob="*", skipIgnored=True)
    assert {entry["path"] for entry in listing["entries"] if entry["type"] == "file"} == seen
    assert listing["skippedIgnored"] > 0 and not listing["truncated"]


def test_the_users_own_ignore_rules_count_and_secrets_stay_hidden(cowfold, top):
    git(top, "init", "-q")
    write(cowfold.home, {".config/git/ignore": "*.swp\n"})
    write(top, dict.fromkeys(["a", "a.swp", ".env"], "needle"))
    client = cowfold.mcp("--default-image", "busybox", "--project", top)
    assert paths(client) == ["a"]
    assert paths(client, skipIgnored=False) == ["a", "a.swp"]


def test_globs_take_braces(cowfold, top):
    write(top, dict.fromkeys(["a.c", "a.h", "a.o", "lib/b.ts", "src/x/b.tsx", "{p,q}", "{r}"], "x"))
    client = cowfold.mcp("--default-image", "busybox", "--project", top)
    for glob, expected in {"*.{c,h}": ["a.c", "a.h"], "{p,q}": ["{p,q}"], "{r}": ["{r}"], "{a": [],
                           "{src,lib}/**/*.ts{,x}": ["lib/b.ts", "src/x/b.tsx"],
                           "{a.{c,o},lib/*}": ["a.c", "a.o", "lib/b.ts"], r"a.{c\,h}": [],
                           "/workspace/{lib,no}/*": ["lib/b.ts"]}.items():
        assert paths(client, "x", glob=glob) == expected
        assert [e["path"] for e in client.call("list_files", glob=glob)["entries"]] == expected
    assert "more than 256" in client.refuse("list_files", glob="{a,b}" * 500)["message"]


def test_limits_and_mistakes(cowfold):
    client = cowfold.mcp("--default-image", "busybox")
    client.sh("seq 300 >numbers; mkfifo pipe; ln -s /etc out; ln -s . loop; ln -s numbers link; "
              f"echo {'a' * 60}! >costly")
    assert len(places(client, r"^\d", limit=300)) == 300
    result = client.call("search_files", pattern=r"^\d")
    assert result["truncated"] and [m["line"] for m in result["matches"]] == [*range(1, 201)]
    assert paths(client, "root") == [] and paths(client, "^7$", path="link") == ["link"]
    result = client.call("search_files", pattern=r"^(a|aa)+$|^7$")
    assert result["truncated"] and len(result["matches"]) == 1
    assert "line 1 of 'costly'" in result["warnings"][0]
    for arguments, words in [({"pattern": "f(x"}, "missing closing parenthesis"),
                             ({"pattern": "a\nb"}, "line break"), ({"path": "pipe"}, "special"),
                             ({"path": "out"}, "outside"), ({"path": "../etc"}, "outside"),
                             ({"path": "absent"}, "No such file"),
                             ({"path": "numbers", "glob": "*.c"}, "does not match")]:
        assert words in client.refuse("search_files", **{"pattern": "x", **arguments})["message"]
    assert "Not a directory" in client.refuse("list_files", path="link", skipBinary=True)["message"]
