"""A real terminal for cowfold to run in."""

import fcntl
import os
import pty
import select
import struct
import termios

from .waiting import wait_until


class Terminal:
    """Runs cowfold as the foreground job of a new pty."""

    def __init__(self, cowfold, *args, **streams):
        self.master, self.slave = pty.openpty()
        for descriptor in self.master, self.slave:
            cowfold.callback(self._close, descriptor)
        self.open = {self.master, self.slave}
        self.resize(30, 100)
        self.before = termios.tcgetattr(self.slave)
        self.unread = b""
        self.process = cowfold.spawn(
            *args, **{**dict.fromkeys(["stdin", "stdout", "stderr"], self.slave), **streams},
            start_new_session=True, preexec_fn=lambda: fcntl.ioctl(2, termios.TIOCSCTTY, 0))

    def _close(self, descriptor):
        if descriptor in self.open:
            self.open.remove(descriptor)
            os.close(descriptor)

    def hang_up(self):
        self._close(self.master)

    def resize(self, rows, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, text):
        os.write(self.master, text.encode())

    def expect(self, text, timeout=10):
        """Waits for `text`, and returns what came before it."""
        def arrived():
            while select.select([self.master], [], [], 0)[0]:
                self.unread += os.read(self.master, 65536)
            return text.encode() in self.unread

        try:
            wait_until(arrived, f"the terminal shows {text!r}", timeout)
        except AssertionError as error:
            raise AssertionError(f"{error}; it shows {self.unread[-4000:]!r}") from None
        earlier, _, self.unread = self.unread.partition(text.encode())
        return earlier.decode()

    def wait(self):
        """Returns the exit status, having checked that the terminal is as it was."""
        code = self.process.wait(20)
        assert termios.tcgetattr(self.slave) == self.before
        return code


def shell(cowfold, *args):
    terminal = Terminal(cowfold, *args[:1], "-it", "-e", "PS1=ready> ", *args[1:], "sh")
    terminal.expect("ready> ")
    return terminal
