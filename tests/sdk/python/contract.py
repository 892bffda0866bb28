"""What the fake and the real thing both promise."""

import asyncio
import io
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cowfold import (AsyncPool, AsyncSandbox, Pool, Sandbox, async_list_sandboxes, delete_snapshot,
                     list_sandboxes, reap_sandboxes)
from target import CONNECTION, SETTINGS, Case, folder, noise

MIXED = "echo out; echo err >&2; exit 3"
WHERE = 'echo "$A $B"; pwd'


def ids(label):
    return [info.id for info in list_sandboxes(label=label, **CONNECTION)]


class Commands(Case):
    def test_a_non_zero_exit_is_a_result(self):
        box = self.sandbox()
        got = box.run(MIXED)
        assert (got.ok, got.exit_code, got.stdout, got.stderr) == (False, 3, "out\n", "err\n"), got
        assert not got.timed_out and not got.oom_killed
        assert box.run("true").ok
        assert box.run("no-such-program").exit_code == 127

    def test_no_shell_reads_an_argv(self):
        assert self.sandbox().run(["echo", "$HOME; *", Path('é"')]).stdout == '$HOME; * é"\n'

    def test_variables_and_directory_add_to_those_of_the_sandbox(self):
        box = self.sandbox(env={"A": "a=1", "B": "old"})
        assert box.run(WHERE, env={"B": "b"}, workdir="/tmp").stdout == "a=1 b\n/tmp\n"
        assert box.run(WHERE, workdir=None).stdout == "a=1 old\n/workspace\n"

    def test_input_and_output_are_byte_exact_in_every_form(self):
        box, data = self.sandbox(), noise(3_000_001)
        for stdin in data, io.BytesIO(data):
            assert box.run("cat", stdin=stdin).stdout_bytes == data
        for stdin in "é\0\r\n", ["é\0", b"", b"\r\n"], io.StringIO("é\0\r\n"):
            assert box.run("cat", stdin=stdin).stdout == "é\0\r\n"
        assert box.run("cat").stdout == box.run("cat", stdin="").stdout == ""
        for options in {"stdin": 7}, {"workdir": object()}, {"env": {"A": "\udcff"}}:
            with self.fails("invalid_argument"):
                box.run("cat", **options)
        with self.fails("invalid_argument", "of the type bytes"):
            box.run(b"cat")

    def test_output_can_be_streamed_and_no_character_is_cut(self):
        box, seen = self.sandbox(), {"stdout": "", "stderr": ""}
        for chunk in (stream := box.stream(MIXED)):
            seen[chunk.stream] += chunk.text
        assert seen == {"stdout": "out\n", "stderr": "err\n"} and stream.result.exit_code == 3
        text = "€" * 400_000
        assert "".join(chunk.text for chunk in box.stream("cat", stdin=text)) == text

    def test_a_timeout_is_a_result_and_a_cancellation_an_error(self):
        box = self.sandbox()
        got = box.run("sleep 600", timeout=.05)
        assert (got.ok, got.exit_code, got.timed_out) == (False, 124, True)
        assert box.run("sleep 600", timeout=1e-05).timed_out
        with ThreadPoolExecutor() as threads, self.fails("cancelled"):
            reading = threads.submit(list, stream := box.stream("sleep 600"))
            box.run("true")
            stream.cancel()
            reading.result()
        assert box.run("true").ok

    def test_threads_share_a_sandbox(self):
        box, numbers = self.sandbox(), [str(n) for n in range(30)]
        with ThreadPoolExecutor(10) as threads:
            assert list(threads.map(lambda n: box.run("cat", stdin=n).stdout, numbers)) == numbers

    def test_a_background_process_has_logs_and_can_be_stopped(self):
        box = self.sandbox()
        short = box.start("echo hello")
        assert short.wait().exit_code == 0
        logs = short.logs()
        assert (logs.output, logs.running) == ("hello\n", False)
        assert short.logs(cursor=logs.cursor).output == ""

        long = box.start(["sleep", "600"], name="long")
        assert box.process("long").logs().running
        with self.fails("exists"):
            box.start("true", name="long")
        with self.fails("timeout", "'long' is still running"):
            long.wait(timeout=.05)
        assert long.stop().exit_code == long.wait(timeout="1m").exit_code == 143
        with self.fails("not_found"):
            box.process("absent").logs()

    def test_a_background_process_takes_input(self):
        cat = self.sandbox().start("cat", stdin=True)
        cat.send("one ")
        cat.send(b"two", eof=True)
        assert "".join(chunk.text for chunk in cat.stream()) == "one two"


class Files(Case):
    def test_files_are_text_or_bytes_anywhere(self):
        box, data = self.sandbox(), noise(1_000_003)
        files = box.files
        files.write("/tmp/deep/er/bytes", data)
        files.write("copy", (chunk.bytes for chunk in files.stream("/tmp/deep/er/bytes")))
        assert files.read(Path("copy")) == data
        files.write("a b/é.txt", "\ufeffone\r\n", mode=0o600)
        assert files.read_text("/workspace/a b/é.txt") == "\ufeffone\r\n"
        assert box.run(["cat", "a b/é.txt"]).stdout == "\ufeffone\r\n"
        got = files.stat("a b/é.txt")
        assert (got.name, got.type, got.size, got.mode) == ("é.txt", "file", 8, 0o600)

        files.write("a b/empty", "")
        files.mkdir("a b/dir/sub")
        assert [(each.name, each.type) for each in files.list("a b")] == [
            ("dir", "directory"), ("empty", "file"), ("é.txt", "file")]
        for call in files.read, files.remove:
            with self.fails("invalid_argument"):
                call("a b")
        files.remove("a b", recursive=True)
        for call in files.read, files.stat, files.list, files.remove:
            with self.fails("not_found"):
                call("a b")

    def test_a_write_whose_input_fails_changes_nothing(self):
        def broken():
            yield noise(200_000)
            raise ZeroDivisionError

        files = self.sandbox().files
        files.write("file", "old")
        self.assertRaises(ZeroDivisionError, files.write, "file", broken())
        with self.fails("invalid_argument"):
            files.write("file", {"key": "value"})
        assert files.read_text("file") == "old"

    def test_a_folder_goes_in_and_comes_out_the_same(self):
        files, source, to = self.sandbox().files, folder(), folder() / "new/out"
        (source / "sub/empty").mkdir(parents=True)
        (source / "sub/large").write_bytes(noise(700_001))
        (source / "run me").touch(0o755)
        (source / "link").symlink_to("sub/large")
        assert files.upload(source, "in") == files.download("in", to) == []
        assert sorted(os.listdir(to)) == ["link", "run me", "sub"]
        assert os.listdir(to / "sub/empty") == []
        assert (to / "sub/large").read_bytes() == noise(700_001)
        assert (to / "run me").stat().st_mode & 0o100 and os.readlink(to / "link") == "sub/large"

        files.upload(source / "sub/large", "/tmp/one")
        files.download("/tmp/one", to / "one")
        assert (to / "one").stat().st_size == 700_001
        with self.fails("not_found"):
            files.upload(source / "absent", "x")
        with self.fails("not_found"):
            files.download("absent", to / "x")
        with self.fails("invalid_argument", "to the directory"):
            files.upload(to / "one", "dir/")
        with self.fails("invalid_argument", "to the directory"):
            files.download("/tmp/one", f"{to}/dir/")
        assert files.upload(source, "dir/") == files.download("dir", f"{to}/dir/") == []

    def test_a_download_writes_through_no_link_of_this_machine(self):
        files, to, outside = self.sandbox().files, folder(), folder()
        files.write("one/dir/file", "planted")
        files.write("two/file", "planted")
        (to / "dir").symlink_to(outside)
        (to / "file").symlink_to(outside / "file")
        with self.fails("exists"):
            files.download("one", to)
        files.download("two", to)
        with self.fails("exists"):
            files.download("two", to / "dir")
        assert os.listdir(outside) == []
        files.download("two", f"{to}/dir/")
        assert os.listdir(outside) == ["file"]


class Lifetime(Case):
    def test_snapshots_and_forks_are_copies(self):
        with Sandbox(**SETTINGS) as box:
            box.files.write("state", "saved")
            saved = box.snapshot()
            with box.fork() as fork, Sandbox(**{**SETTINGS, "image": saved.image}) as copy:
                box.files.write("state", "later")
                assert fork.files.read("state") == copy.files.read("state") == b"saved"
            box.restore(saved.name)
            assert box.files.read("state") == b"saved"
        delete_snapshot(saved.name, **CONNECTION)
        with self.fails("not_found"):
            self.sandbox(image=saved.image)

    def test_leaving_the_block_destroys_the_sandbox(self):
        with Sandbox(label=["test=block"], **SETTINGS) as box:
            assert ids({"test": "block"}) == [box.id]
        assert ids({"test": "block"}) == []
        with self.fails("not_found"):
            box.run("true")
        box.close()
        box.destroy()

    def test_a_key_finds_the_sandbox_again_until_it_is_destroyed(self):
        options = {"key": "user-7", "label": {"test": "key"}, **SETTINGS}
        with Sandbox(**options) as first:
            first.files.write("note", "kept")
        with Sandbox(**options) as second:
            assert (first.info.reused, second.info.reused, second.id) == (False, True, first.id)
            assert second.files.read_text("note") == "kept"
            second.destroy()
            second.destroy()
        assert ids(options["label"]) == []

    def test_a_pool_gives_out_sandboxes_that_nobody_has_used(self):
        options = {"image": "host", "network": "none", "shm_size": "1m", "env": ["A=a", "B=b"]}
        with Pool(size=2, idle_timeout="5m", options=options, **CONNECTION) as pool:
            boxes = [pool.take() for _ in range(3)]
        assert len({box.id for box in boxes}) == 3
        with self.fails("not_found"):
            pool.take()
        for box in boxes:
            with box:
                assert box.run(WHERE).stdout == "a b\n/workspace\n"

    def test_reaping_goes_by_label_and_age(self):
        label, other = {"job": "reap"}, self.sandbox(key="other", label={"job": "other"})
        (old := Sandbox(key="old", label=label, **SETTINGS)).close()
        assert reap_sandboxes(label=label, older_than="1h30m", **CONNECTION) == []
        with self.fails("invalid_argument"):
            reap_sandboxes(label={}, **CONNECTION)
        assert reap_sandboxes(label=label, older_than=0, **CONNECTION) == [old.id]
        assert ids(label) == [] and other.run("true").ok


class Asyncio(Case):
    def test_calls_run_at_once_and_can_be_cancelled(self):
        async def words():
            yield "one "
            yield b"two"

        async def main():
            async with AsyncSandbox(label=["test=async"], **SETTINGS) as box:
                slow = asyncio.ensure_future(box.run("sleep 600"))
                results = await asyncio.gather(*(box.run("cat", stdin=f"{n}") for n in range(30)))
                assert [result.stdout for result in results] == [f"{n}" for n in range(30)]
                with self.assertRaises(asyncio.TimeoutError):
                    await asyncio.wait_for(slow, 0)
                async with box.stream("cat", stdin=words()) as stream:
                    assert "".join([chunk.text async for chunk in stream]) == "one two"
                assert stream.result.ok
            assert await async_list_sandboxes(label=["test=async"], **CONNECTION) == []

        asyncio.run(main())

    def test_a_sandbox_or_pool_is_made_when_it_is_awaited(self):
        async def main():
            with self.fails("invalid_argument"):
                await AsyncSandbox(**SETTINGS).run("true")
            pool = await AsyncPool(size=1, options={"network": "none"}, **CONNECTION)
            for box in await AsyncSandbox(**SETTINGS), await pool.take():
                assert (await box.run("true")).ok
                await box.close()
            await pool.close()

        asyncio.run(main())
