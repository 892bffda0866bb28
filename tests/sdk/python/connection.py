"""A command that is not a current cowfold."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

from target import Case, until


class Connection(Case):
    def script(self, text):
        return self.sandbox(command=["sh", "-c", text])

    def test_a_missing_binary(self):
        with mock.patch.dict(os.environ, COWFOLD_BIN="/absent"):
            with self.fails("unavailable", "absent.*make setup install"):
                self.sandbox()

    def test_the_release_that_has_no_api(self):
        with self.fails("unavailable", "too old.*make setup install"):
            self.sandbox(command=[os.environ["RELEASE"]])

    def test_a_binary_with_an_older_version_of_the_protocol(self):
        with self.fails("unavailable", "too old for this library"):
            self.script("""sed -u '1s/"version": [0-9]*/"version": 999/' | cowfold api""")

    def test_a_login_that_prints_a_greeting(self):
        with self.fails("unavailable", "Welcome.*start-up files"):
            self.script("echo Welcome; exec cowfold api")

    def test_a_command_that_is_not_a_list(self):
        with self.fails("invalid_argument"):
            self.sandbox(command="ssh host cowfold")

    def test_a_cowfold_that_dies_fails_its_calls_and_the_next_sandbox_gets_a_new_one(self):
        script = "echo $$ >pid; exec cowfold api"
        with ThreadPoolExecutor() as threads, self.fails("disconnected"):
            running = threads.submit(self.script(script).run, "sleep 600")
            os.kill(int(Path("pid").read_text()), signal.SIGKILL)
            running.result()
        assert self.script(script).run("true").ok

    def test_cowfold_is_let_go_when_it_has_no_sandbox_and_only_then(self):
        kept = self.script("exec cowfold api")
        self.script("echo $$ >idle; exec cowfold api").close()
        until(lambda: not Path("/proc", Path("idle").read_text().strip()).exists())
        assert kept.run("true").ok
