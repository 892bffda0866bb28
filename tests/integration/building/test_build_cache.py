"""The build cache: what it reuses, who shares it, and what an interrupted build leaves."""

import os
import signal
from pathlib import Path

import pytest

from harness.building import build, cached, layers, write_context
from harness.identity import as_identity
from harness.runner import Cowfold
from harness.waiting import SLOWDOWN, wait_until

UNIQUE = "head -c 16 /dev/urandom"


@as_identity("root", "user")
def test_steps_are_cached_by_content(cowfold: Cowfold) -> None:
    text = """\
FROM busybox AS first
ARG A
COPY a /a
RUN head -c 1 /a > /short
FROM busybox
COPY --from=first /short /
RUN --mount=source=b,target=/b cat /b /short > /both
"""
    files = {"a": "11", "b": "2"}
    first = build(cowfold, text, files=files)
    assert cached(first) == [False] * 4
    again = build(cowfold, text, "--build-arg", "HTTP_PROXY=x", files={**files, "other": ""})
    assert (cached(again), again.stdout) == ([True] * 4, first.stdout)
    source = cowfold.home / "context/a"
    before = source.stat()
    source.write_text("12")
    os.utime(source, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert cached(build(cowfold, text)) == [False, False, True, True]
    assert cached(build(cowfold, text, "--build-arg", "A=1")) == [True, False, True, True]
    assert cached(build(cowfold, text, files={"b": "3"})) == [True, True, True, False]
    assert layers(cowfold)[-1] == {"both": b"31"}
    source.chmod(0o755)
    assert cached(build(cowfold, text))[0] is False
    assert cached(build(cowfold, text, "--no-cache")) == [False] * 4


def test_what_follows_a_step_that_was_done_again_is_stale(cowfold: Cowfold) -> None:
    start = f"FROM busybox\nRUN {UNIQUE} > /a\n"
    build(cowfold, start + "RUN cp /a /b\n")
    build(cowfold, start, "--no-cache")
    assert cached(build(cowfold, start + "RUN cp /a /b\n")) == [True, False]
    cowfold.sh("cmp /a /b", image="made")


def test_what_follows_a_step_that_wrote_only_to_a_cache_is_stale(cowfold: Cowfold) -> None:
    text = """\
FROM busybox
RUN --mount=source=a,target=/a --mount=type=cache,target=/c cp /a /c/program
RUN --mount=type=cache,target=/c cp /c/program /
"""
    build(cowfold, text, files={"a": "old"})
    assert cached(build(cowfold, text, files={"a": "new"})) == [False, False]
    assert layers(cowfold)[-1] == {"program": b"new"}
    assert cached(build(cowfold, text)) == [True, True]


def test_a_linked_copy_outlives_its_base(cowfold: Cowfold) -> None:
    text = "FROM busybox\nRUN touch /{}\nCOPY --link a /\nRUN rm /a\nCOPY --link a /\n"
    build(cowfold, text.format("x"), files={"a": "1"})
    assert cached(build(cowfold, text.format("y")))[:2] == [False, True]
    assert cowfold.sh("cat /a", image="made") == "1"


@as_identity("user")
def test_concurrent_builds_do_each_step_once(cowfold: Cowfold) -> None:
    context = write_context(cowfold, f"""\
FROM busybox
RUN {UNIQUE} > /a
ARG N
RUN --mount=type=cache,target=/c,sharing=locked mkdir /c/busy && sleep .1 && rmdir /c/busy && \\
    echo >> /c/count && cp /c/count /
""")
    builds = [cowfold.spawn("build", "-t", f"i{n}", "--build-arg", f"N={n}", context)
              for n in range(3)]
    outputs = [each.communicate()[1] for each in builds]
    assert [each.returncode for each in builds] == [0] * 3, outputs
    made = [layers(cowfold, f"i{n}") for n in range(3)]
    assert len({each[1]["a"] for each in made}) == 1
    assert sorted(len(each[2]["count"]) for each in made) == [1, 2, 3]


@as_identity("user")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_build_keeps_only_whole_steps(cowfold: Cowfold, number: int) -> None:
    text = """\
FROM busybox
RUN touch /whole
RUN --mount=type=secret,id=wait touch /half; test ! -e /run/secrets/wait || { yes | head -1; \\
    sleep 60; }
"""
    process = cowfold.spawn("build", "-t", "made", "--secret", "id=wait,env=HOME",
                            write_context(cowfold, text))
    assert b"y\n" in process.stderr
    process.send_signal(number)
    assert process.wait() == (130 if number == signal.SIGINT else -number)
    cowfold.wait_until_clean()
    assert number == signal.SIGKILL or not list((cowfold.store / "tmp").iterdir())
    assert "made" not in cowfold("image", "ls").stdout
    assert cached(build(cowfold, text)) == [True, False]
    assert not list((cowfold.store / "tmp").iterdir())


def test_a_signal_ends_the_reading_of_a_large_context(cowfold: Cowfold) -> None:
    context = write_context(cowfold, "FROM scratch\nCOPY huge /\n", {"huge": ""})
    os.truncate(context / "huge", 1 << 40)
    process = cowfold.spawn("build", context)
    counts = Path(f"/proc/{process.pid}/io")
    wait_until(lambda: int(counts.read_text().split()[1]) > 20 << 20, "the build reads the file")
    process.terminate()
    assert process.wait(10 * SLOWDOWN) == 143


def test_a_step_that_a_crash_may_have_spoilt_is_done_again(cowfold: Cowfold) -> None:
    text = "FROM busybox\nRUN touch /a\n"
    build(cowfold, text)
    build(cowfold, text + "RUN touch /b\nCOPY missing /\n", expect=1)
    for key in (cowfold.store / "build-cache").iterdir():
        result, *boot = os.readlink(key).split()
        key.unlink()
        key.symlink_to(result + " earlier-boot" * len(boot))
    assert cached(build(cowfold, text + "RUN touch /b\n")) == [True, False]


@as_identity("user")
def test_df_and_prune_know_the_cache(cowfold: Cowfold) -> None:
    def usage() -> dict[str, int]:
        return next(row for row in cowfold("df", "--json").json() if row["type"] == "build cache")

    text = "FROM busybox AS a\nRUN yes | head -c 2000000 > /big\nFROM a AS b\nRUN touch /small\n" \
        "FROM busybox\nCOPY --from=b /small /\n"
    build(cowfold, text)
    assert 2000000 < usage()["size"] == usage()["reclaimable"] < 2200000
    cowfold("image", "rm", "made")
    cowfold("image", "prune")
    cowfold("builder", "prune", "--older-than", "1h")
    assert cached(build(cowfold, text)) == [True] * 3
    for command in (["builder", "prune", "-af"], ["prune"]):
        cowfold(*command)
        assert (usage()["count"], usage()["size"]) == (0, 0)
        assert len(list(cowfold.store.glob("layers/step-*"))) == 1
        cowfold.sh("test -e /small", image="made")
        assert cached(build(cowfold, text)) == [False] * 3


@as_identity("user")
def test_source_date_epoch_gives_the_same_digest(cowfold: Cowfold) -> None:
    text = "FROM busybox\nWORKDIR /w\nCOPY a .\nRUN cp a b && hostname > c\nCOPY <<x /\nx\n"
    first = build(cowfold, text, files={"a": "1"}, env={"SOURCE_DATE_EPOCH": "1000"}).stdout
    again = build(cowfold, text, "--no-cache", "--build-arg", "SOURCE_DATE_EPOCH=1000",
                  files={"a": "1"}).stdout
    assert first == again != build(cowfold, text, env={"SOURCE_DATE_EPOCH": "1001"}).stdout
    assert "seconds since" in build(cowfold, text, env={"SOURCE_DATE_EPOCH": "x"}, expect=1).stderr
