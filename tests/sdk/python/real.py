"""What only a real sandbox does."""

import asyncio
import itertools
import os
import signal
import threading
import urllib.request
from pathlib import Path

from cowfold import AsyncSandbox, Sandbox, async_list_sandboxes
from target import SETTINGS, Case, noise, until


def sleeps(box):
    return box.run("pgrep -x sleep").ok


class Real(Case):
    def test_the_options_are_the_command_lines_and_a_wrong_one_is_refused(self):
        box = self.sandbox(memory="256m", hostname="mine", read_only=True, pids_limit=50)
        assert box.info.enforced.memory and box.info.pids_limit == 50
        assert box.run("hostname").stdout == "mine\n"
        with self.fails("denied"):
            box.files.write("/etc/new", "")
        with self.fails("invalid_argument", "memroy"):
            self.sandbox(memroy="64m")

    def test_output_arrives_while_the_command_runs_and_leaving_the_loop_kills_it(self):
        box = self.sandbox()
        for chunk in (stream := box.stream("sleep 600 & echo first; wait")):
            assert chunk.text == "first\n"
            until(lambda: sleeps(box))
            break
        assert not sleeps(box)
        with self.fails("cancelled"):
            stream.result

    def test_ctrl_c_kills_the_command_and_not_the_sandbox(self):
        def interrupt():
            until(lambda: sleeps(box))
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

        box = self.sandbox()
        threading.Thread(target=interrupt).start()
        self.assertRaises(KeyboardInterrupt, box.run, "sleep 600")
        until(lambda: not sleeps(box))

    def test_a_slow_reader_holds_up_its_own_command_and_no_other(self):
        box, total = self.sandbox(), 0
        for chunk in box.stream("head -c 30000000 /dev/zero; touch finished"):
            assert total or box.run("sleep 0.5; ls").stdout == ""
            total += len(chunk.bytes)
        assert total == 30_000_000

    def test_a_command_that_reads_nothing_holds_up_its_input(self):
        taken, piece = itertools.count(), noise(65536)
        assert self.sandbox().run("sleep 0.3", stdin=(piece for _ in taken)).ok
        assert next(taken) < 100

    def test_a_cancelled_create_leaves_no_sandbox(self):
        async def main():
            async with AsyncSandbox(**SETTINGS) as box:
                for delay in range(0, 40, 4):
                    making = asyncio.ensure_future(AsyncSandbox(label=["a=b"], **SETTINGS))
                    await asyncio.sleep(delay / 1000)
                    if not making.cancel():
                        await making.result().close()
                    await asyncio.wait([making])
                assert await async_list_sandboxes(label=["a=b"]) == []
                assert (await box.run("true")).ok

        asyncio.run(main())

    def test_a_cancelled_start_leaves_no_process(self):
        async def main():
            async with AsyncSandbox(key="starts", **SETTINGS) as box:
                for port in None, 8000:
                    starting = asyncio.ensure_future(box.start(["sleep", "600"], port=port))
                    await asyncio.sleep(0)
                    # This holds up the loop, so an answer that has come is not read in time.
                    until(lambda: sleeps(other))
                    starting.cancel()
                    await asyncio.wait([starting])
                    assert starting.cancelled() and not sleeps(other)

        other = self.sandbox(key="starts")
        asyncio.run(main())

    def test_a_terminal_takes_input_and_changes_size(self):
        shell = self.sandbox().start('stty size; read name; stty size; echo "hi $name"',
                                     tty=True, rows=10, columns=40)
        until(lambda: shell.logs().output == "10 40\r\n")
        shell.resize(rows=20, columns=90)
        shell.send("you\n")
        assert shell.logs(follow=True).output.endswith("20 90\r\nhi you\r\n")

    def test_a_server_has_a_preview_url_and_git_clones_from_it(self):
        box = self.sandbox(network="allowlist")
        assert box.run("git init -q origin; cd origin; echo hello >file; git add file; git -c "
                       "user.name=A -c user.email=a@b.test commit -qm 1; git update-server-info").ok
        server = box.start("python3 -m http.server -b 127.0.0.1 8000", port=8000)
        assert box.preview(8000) == server.url
        with urllib.request.urlopen(f"{server.url}/origin/file") as response:
            assert response.read() == b"hello\n"
        assert box.git.clone("http://127.0.0.1:8000/origin/.git", dir="copy").ok
        assert box.files.read_text("copy/file") == "hello\n"

    def test_the_project_changes_only_when_the_changes_are_applied(self):
        box, notes = self.sandbox(project=Path("project")), Path("project/notes.txt")
        box.run("sed -i s/teh/the/ notes.txt")
        diff = box.diff(patch=True)
        assert [each.path for each in diff.changes] == ["notes.txt"] and "+the\n" in diff.patch
        assert notes.read_text() == "teh\n" and box.sync().conflicted == []
        assert box.apply().refused == [] and notes.read_text() == "the\n"

    def test_a_forked_child_has_sandboxes_of_its_own(self):
        box = self.sandbox()
        if (child := os.fork()) == 0:
            status = 1
            try:
                with self.fails("disconnected"):
                    box.run("true")
                box.close()
                with Sandbox(**SETTINGS) as own:
                    status = own.run("true").exit_code
            finally:
                os._exit(status)
        assert os.waitpid(child, 0)[1] == 0 and box.run("true").ok

    def test_a_sandbox_or_stream_that_is_left_open_does_not_keep_the_program_alive(self):
        Real.left = iter(Sandbox(**SETTINGS).stream("yes"))
        assert next(Real.left).text.startswith("y\n")
