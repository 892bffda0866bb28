"""Real coding agents, on the integration tests' harness. See agents.mk.

Each runs with an empty home and a dummy key, in a network namespace whose only server is a model
that follows a script.
"""

from pathlib import Path

import pytest

pytest_plugins = ["integration.conftest", "harness.network"]

MODULES = Path(__file__).parent / "node_modules"


@pytest.fixture
def installed(cowfold):
    """Puts the agents on the identity's PATH, as `npm install -g` to a prefix of its own does."""
    from harness import linux

    prefix = cowfold.home / ".npm-global"
    modules = prefix / "lib/node_modules"
    modules.mkdir(parents=True)
    linux.mount(MODULES, modules, flags=linux.MS_BIND)
    cowfold.callback(linux.call, "umount2", bytes(modules), 2)
    (prefix / "bin").mkdir()
    # Claude Code's install script, which is not run, only links the machine's own binary.
    for name, pattern in [("claude", "@anthropic-ai/claude-code-linux-*[0-9]/claude"),
                          ("codex", "@openai/codex/bin/codex.js"),
                          ("gemini", "@google/gemini-cli/bundle/gemini.js")]:
        (program,) = modules.glob(pattern)
        (prefix / "bin" / name).symlink_to(program)
    cowfold.env["PATH"] = f"{prefix}/bin:{cowfold.env['PATH']}"
