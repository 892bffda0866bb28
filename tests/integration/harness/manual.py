"""The manual's examples, for tests to run as they are written."""

import re
import subprocess

from .session import CHECKOUT


def examples(page, language, section=None):
    """Returns the fenced blocks in that language, of a page such as "cowfold.1" or "README"."""
    text = (CHECKOUT / ("" if page == "README" else "man") / f"{page}.md").read_text()
    found, heading = [], None
    for title, kind, block in re.findall(r"^#+ ([^\n]*)|^```(\w*)\n(.*?)^```", text, re.S | re.M):
        heading = title or heading
        if not title and kind == language and section in (None, heading):
            found.append(block)
    assert found, f"{page} has no such example"
    return found


def run_script(cowfold, script, cwd=None, expect=0):
    """Runs lines of shell as the runner's identity, with `cowfold` on the PATH."""
    env = {**cowfold.env, "PATH": f"{cowfold.binary.parent}:{cowfold.env['PATH']}"}
    done = subprocess.run([*cowfold.argv()[:-1], "sh", "-ec", script], cwd=cwd or cowfold.home,
                          env=env, text=True, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                          stderr=subprocess.STDOUT)
    assert done.returncode == expect, done.stdout
    return done.stdout
