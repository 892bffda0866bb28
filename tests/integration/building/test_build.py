"""`cowfold build`: its steps, its refusals and its progress. The reference's rules are compared
with Docker in ../dockerfiles."""

import hashlib
import io
import os
import re
import tarfile
from pathlib import Path

import pytest

from harness.building import build, cached, layers, write_context
from harness.identity import as_identity, every_identity
from harness.internet import Internet
from harness.machine import Machine
from harness.manual import examples, run_script
from harness.runner import Cowfold


def tar_of(name: str, data: bytes, compression: str = "") -> bytes:
    with tarfile.open(fileobj=(out := io.BytesIO()), mode=f"w:{compression}") as tar:
        member = tarfile.TarInfo(name)
        member.size = len(data)
        tar.addfile(member, io.BytesIO(data))
    return out.getvalue()


@every_identity
def test_stages_mounts_and_archives(cowfold: Cowfold) -> None:
    result = build(cowfold, """\
ARG BASE=busybox
FROM $BASE AS tools
WORKDIR /src
COPY *.txt ./
ADD a.tar.bz2 plain.gz /src/
RUN --mount=type=bind,source=dir,target=/in --mount=type=tmpfs,target=/t \\
    --mount=type=bind,source=dir,target=/rw,rw --mount=type=cache,target=/c/d \\
    echo noise && touch /t/x /rw/x /c/d/x && ! touch /in/x && cat a.txt b /in/c > out
FROM missing AS unneeded
FROM busybox
COPY --from=tools /src /got
RUN <<EOF
#!/bin/sh
ls /got > /list
EOF
CMD cat /got/out /list
""", files={"a.txt": "1\n", "a.tar.bz2": tar_of("b", b"2\n", "bz2"), "dir/c": "3\n",
            "plain.gz": b"\x1f\x8bnot an archive"})
    assert re.fullmatch(r"sha256:[0-9a-f]{64}\n", result.stdout)
    assert "[tools 3/5] COPY *.txt ./\n" in result.stderr and "\nnoise\n" in result.stderr
    assert cowfold("run", "made").stdout.split() == ["1", "2", "3", "a.txt", "b", "out", "plain.gz"]
    assert list(layers(cowfold)[-1]) == ["list"]
    assert not list((cowfold.store / "tmp").iterdir())


@as_identity("root", "user")
def test_no_scaffolding_and_no_secret_reaches_a_layer(cowfold: Cowfold, machine: Machine) -> None:
    with Internet(machine) as internet:
        web = internet.web("example.test")
        options = ["--secret", "id=key,env=SECRET", "--allow", "https://example.test/v1/",
                   "--allow", "http://example.test/v1/",
                   "--inject-header", "http://example.test/v1/ X-Key: ${TOKEN}"]
        env = {"SECRET": "s3cret", "TOKEN": "t0ken", "SSL_CERT_FILE": str(internet.certificate)}
        result = build(cowfold, """\
FROM busybox
RUN --mount=type=secret,id=key --mount=type=secret,id=key,env=KEY \\
    test "$(cat /run/secrets/key)" = "$KEY" && test ${#KEY} = 6 && test ! -e /workspace && \\
    wget -qO- http://example.test/v1/x && ! wget -qO- http://other.test/ && \\
    chown -R 0 /etc/cowfold && echo >> /etc/hosts && rm /etc/resolv.conf && mkdir -m 777 /open
USER 4321
RUN --mount=type=secret,id=key,uid=4321 test -r /run/secrets/key && touch /open/mine
""", *options, env=env)
    assert web.requests[0].headers["X-Key"] == "t0ken"
    assert "denied a connection to other.test" in result.stderr
    assert [list(layer) for layer in layers(cowfold)[1:]] == [["open"], ["open", "open/mine"]]
    for path in cowfold.store.rglob("*"):
        if path.is_file() and not path.is_symlink():
            assert not re.search(b"s3cret|t0ken", path.read_bytes()), path


@as_identity("root", "user")
def test_directories_under_the_scaffolding_keep_their_owners(cowfold: Cowfold) -> None:
    build(cowfold, "FROM busybox\nRUN chown 5:6 /etc && chmod 2775 /etc\nUSER 5\nRUN touch /etc/a\n"
          "FROM busybox\nCOPY --from=0 / /got\n")
    assert cowfold.sh("stat -c %u:%g:%a /got/etc /got/etc/a", image="made").split() == [
        "5:6:2775", "5:6:644"]


@as_identity("root", "user")
def test_add_fetches_under_the_network_rules(cowfold: Cowfold, machine: Machine) -> None:
    text = "FROM busybox\nADD {} http://example.test/moved /file\n"
    with Internet(machine) as internet:
        web = internet.web("example.test",
                           files={"/moved": (302, {"Location": "/a"}, b""), "/a": b"one"})
        assert "cannot fetch" in build(cowfold, text.format(""), "--allow", "other.test",
                                       expect=1).stderr
        assert not web.requests
        build(cowfold, text.format(""))
        assert cached(build(cowfold, text.format(""))) == [True]
        pinned = text.format("--checksum=sha256:" + hashlib.sha256(b"two").hexdigest())
        assert "has the digest" in build(cowfold, pinned, expect=1).stderr
        web.files["/a"] = b"two"
        assert cached(build(cowfold, text.format(""))) == [False]
        build(cowfold, pinned)
    assert cached(build(cowfold, pinned, "--network", "none")) == [True]
    assert layers(cowfold)[-1] == {"file": b"two"}


def test_no_message_has_the_secret_of_a_url(cowfold: Cowfold) -> None:
    for step in ["ADD https://me:$T@example.test/a?key=$T", "ADD https://$T@example.test/a.git",
                 "COPY https://example.test/a?key=$T"]:
        stderr = build(cowfold, f"FROM scratch\nARG T\n{step} /\n", "--build-arg", "T=hunter2",
                       "--network", "none", expect=1).stderr
        assert "'https://example.test/a" in stderr and "hunter2" not in stderr


@as_identity("root", "user")
def test_copy_stays_in_the_context_and_in_the_image(cowfold: Cowfold) -> None:
    outside = write_context(cowfold, "", {"key": "private"}, name="outside")
    context = write_context(cowfold, "", {
        "up": Path("../outside"), "absolute": outside / "key", "alias": Path("hidden"),
        "hidden": "private", ".dockerignore": "\ufeffhidden\r\n", "file": "public"})
    for source in ["../outside/key", "up/key", "absolute", outside / "key", "hidden", "alias"]:
        write_context(cowfold, f"FROM scratch\nCOPY {source} /got\n")
        assert re.search("Dockerfile:2: .*context", cowfold.refuse("build", context))
    build(cowfold, f"FROM busybox\nRUN ln -s {outside} /link\nCOPY . u*/* /link/\n")
    assert b"private" not in layers(cowfold)[-1].values()
    assert layers(cowfold)[-1][f"{outside}/file"[1:]] == b"public"
    assert not (outside / "file").exists()
    (context / "Dockerfile").unlink()
    (context / "Dockerfile").symlink_to(outside / "key")
    assert "leads out of the context" in cowfold.refuse("build", context)


def test_root_copies_what_only_another_user_can_read(cowfold: Cowfold) -> None:
    context = write_context(cowfold, "FROM scratch\nCOPY dir /\n", {"dir/key": "x"})
    for path in (context / "dir", context / "dir/key"):
        path.chmod(0o700)
        os.chown(path, 1234, 1234)
    cowfold("build", "-t", "made", context)
    assert layers(cowfold) == [{"key": b"x"}]


def test_the_store_is_no_part_of_a_context(cowfold: Cowfold) -> None:
    cowfold("build", "-t", "made", "-f", "-", ".", input="FROM scratch\nCOPY <<x . /\nx\n")
    assert not [path for path in layers(cowfold)[0] if path.startswith("store")]
    assert "is the store" in cowfold.refuse("build", "-f", "-", ".",
                                            input="FROM scratch\nCOPY store/format /\n")


REFUSED = {
    "FETCH x": "'FETCH' is not an instruction",
    "RUN --mount=type=ssh true": "type 'ssh' is not supported",
    "RUN --mount=type=cache,target=/a,size=1 true": "no option 'size=1'",
    "RUN --mount=type=cache true": "no target",
    "RUN --mount=type=secret,id=a,required true": "secret 'a' is required",
    "RUN --network=host true": "not supported",
    "RUN --security=insecure true": "not supported",
    "RUN <<EOF": "does not end",
    "COPY --parents a b": "not supported",
    "COPY --chmod=9 a b": "not a file mode",
    "COPY --from=0 a b": "depends on itself",
    "COPY --from=host a b": "no image to build from",
    "COPY --from=oci:/var/tmp a b": "cannot name the archive",
    "COPY $UNSET b": "is empty",
    "ADD git@example.test:a.git b": "git repository",
    "ENV A=${B:=1}": "not a supported substitution",
    "ENV A=${B:?needed}": "B: needed",
    "ENV A='x": "closing ' is missing",
    "EXPOSE 70000": "not a port",
    "STOPSIGNAL SIGNOPE": "no signal",
    "SHELL sh -c": "wrong arguments",
    "HEALTHCHECK --interval=soon CMD true": "not valid",
    "ONBUILD FROM x": "cannot follow ONBUILD",
    "FROM host": "no image to build from",
    "FROM --platform=linux/s390x busybox": "foreign architecture",
}


def test_refusals_come_before_any_step(cowfold: Cowfold) -> None:
    for line, reason in REFUSED.items():
        context = write_context(cowfold, f"FROM busybox\n\nRUN echo \\\n  begun\n{line}\n")
        stderr = cowfold.refuse("build", context)
        assert re.match(f"cowfold: Dockerfile:5: .*{reason}", stderr), stderr


def test_a_bom_and_crlf_change_nothing(cowfold: Cowfold) -> None:
    text = "# escape=`\nFROM busybox\nRUN echo a `\n b > /a\nCOPY <<EOF /b\nline\nEOF\nCMD x\n"
    plain = build(cowfold, text).stdout
    assert build(cowfold, "\ufeff" + text.replace("\n", "\r\n")).stdout == plain
    assert "UTF-16" in build(cowfold, text.encode("utf-16"), expect=1).stderr


@as_identity("user")
def test_a_failed_step_offers_a_shell_in_its_state(cowfold: Cowfold) -> None:
    stderr = build(cowfold, "FROM busybox\nWORKDIR /w\nARG A=1\nRUN echo quiet\n"
                   "RUN echo half > f; echo why; exit 3\n", "-q", expect=1).stderr
    assert stderr.startswith("why\ncowfold: Dockerfile:5: the command failed with status 3\n")
    image = re.search(r"`cowfold run -it (\w+) sh`", stderr)[1]
    assert cowfold("run", "-i", image, "sh", input="cat f; echo $A").stdout == "half\n1\n"
    assert "made" not in cowfold("image", "ls").stdout


def test_no_shell_is_offered_as_a_user_who_is_not_there(cowfold: Cowfold) -> None:
    stderr = build(cowfold, "FROM busybox\nUSER ghost\nRUN id\n", expect=1).stderr
    assert stderr.endswith("Add the user before USER, or give USER a number.\n")


def test_a_script_with_crlf_is_named_as_a_cause(cowfold: Cowfold) -> None:
    text = "FROM busybox\nRUN printf '#!/bin/sh\\r\\n' > /s && chmod +x /s\nENTRYPOINT [\"/s\"]\n"
    assert "CRLF" in cowfold("run", build(cowfold, text).stdout.strip(), expect=127).stderr


@pytest.mark.parametrize("options, command, reason", [
    (["--timeout", "100ms"], "sleep 60", "timed out"),
    (["--memory", "32m"], "dd if=/dev/zero of=/dev/null bs=200M count=1", "lack of memory")])
def test_limits_hold(cowfold: Cowfold, options: list[str], command: str, reason: str) -> None:
    assert reason in build(cowfold, f"FROM busybox\nRUN {command}\n", *options, expect=1).stderr


@as_identity("single")
def test_an_owner_that_cannot_exist_is_refused(cowfold: Cowfold) -> None:
    assert "/etc/subuid" in build(cowfold, "FROM busybox\nCOPY --chown=5 . /\n", expect=1).stderr
    assert "/etc/subuid" in build(cowfold, "FROM busybox\nUSER 5\nRUN true\n", expect=1).stderr


def test_dockers_flags(cowfold: Cowfold) -> None:
    result = cowfold("image", "build", "--rm", "--progress=plain", "--pull", "never", "-t", "a",
                     "-t", "b", "--label", "k=v", "--build-arg", "X", "--build-arg", "TYPO=1",
                     "--iidfile", "id", "-", input="FROM busybox\nARG X\nENV Y=$X \x1b=1\n",
                     env={"X": "inherited"})
    assert (cowfold.home / "id").read_text() == result.stdout.strip()
    assert "TYPO has no effect" in result.stderr and "\x1b" not in result.stderr
    assert cowfold.sh("echo $Y", image="b") == "inherited\n"
    assert cowfold("inspect", "-f", "{{.Config.Labels.k}}", "a").stdout == "v\n"
    cowfold("build", "-t", "localhost:1/base", "-", input="FROM busybox\n")
    cowfold("build", "-", input="FROM localhost:1/base\n")
    assert "localhost:1" in cowfold.refuse("build", "--pull", "-", input="FROM localhost:1/base\n")


@as_identity("user")
def test_the_manuals_example(cowfold: Cowfold) -> None:
    context = cowfold.machine.mkdir("example", cowfold.identity.uid)
    output = run_script(cowfold, examples("cowfold-build.1", "sh")[0], cwd=context)
    assert output.endswith("\nHELLO\n")
