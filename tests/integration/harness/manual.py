"""The manual's examples, for tests to run as they are written."""

import re
import subprocess

from .session import CHECKOUT

# A sandbox's id, whole or as `ls` shortens it, and a time.
VARYING = re.compile(r"[0-9a-f]{8}-[0-9a-f-]{3,27}|\d{4}-\d\d-\d\dT[\d:.]+Z")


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


def run_transcript(cowfold, transcript, cwd=None):
    """Types each "$ " command into one shell, and checks that it prints what follows it.

    Ids and times may differ, and "..." stands for any text. A command must succeed, unless the
    transcript shows a message of cowfold's for it. Returns each command's exit status.
    """
    steps = re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", transcript, re.M)
    assert steps, "the transcript has no command"
    script = "set +e\n" + "".join(
        f"{command}\nstatus=$?; printf '\\0%s\\0' $status; (exit $status)\n"
        for command, _ in steps)
    fields = run_script(cowfold, f"{script}true", cwd).split("\0")
    statuses = [int(status) for status in fields[1::2]]
    assert len(statuses) == len(steps), fields
    for (command, shown), output, status in zip(steps, fields[::2], statuses):
        pattern = ".*".join(map(re.escape, VARYING.sub("?", shown).split("...")))
        assert re.fullmatch(pattern, VARYING.sub("?", output), re.S), f"$ {command}\n{output}"
        assert status == 0 or "cowfold: " in shown, f"`{command}` exited with {status}"
    return statuses
