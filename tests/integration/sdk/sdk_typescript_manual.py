"""Every TypeScript example passes `tsc --strict` against the package, and prints what it says."""

import subprocess

import pytest

from harness import as_identity
from harness.fleet import Ssh
from harness.libraries import NODE, NODE_22, TOOLS, check_example, npm_project
from harness.manual import examples

pytestmark = pytest.mark.images()

EXAMPLES = examples("README", "ts") + examples("cowfold-sdk.7", "ts")
WITH_MODEL = [example for example in EXAMPLES if "models.js" in example]
REMOTE = [example for example in EXAMPLES if "'ssh'" in example]
LOCAL = [example for example in EXAMPLES if example not in WITH_MODEL + REMOTE]

MODELS = """import * as scripted from '../models.js';
const args = { command: 'printf $((6 * 7)) >answer' };
export const aiModel = scripted.aiModel([['run', args]]);
export const openaiModel = scripted.openaiModel([['run', args]]);
export const langchainModel = scripted.langchainModel([['execute', args]]);
"""
MODEL_TYPES = "export const aiModel: any, openaiModel: any, langchainModel: any;"


def compile_examples(folder, sources, *options):
    """Returns each example with the script that it became."""
    assert sources
    folder.mkdir(exist_ok=True)
    paths = [folder / f"{number}.ts" for number in range(len(sources))]
    for path, source in zip(paths, sources):
        path.write_text(source)
    subprocess.run([TOOLS / "node_modules/.bin/tsc", "--strict", "--target", "es2022", "--lib",
                    "es2022", "--module", "nodenext", "--types", "node", "--typeRoots",
                    TOOLS / "node_modules/@types", *options, *paths], cwd=folder, check=True)
    return [(source, path.with_suffix(".js")) for source, path in zip(sources, paths)]


@as_identity("user")
def test_the_examples_that_need_only_the_package(cowfold, session):
    for example, script in compile_examples(npm_project(session) / "local", LOCAL):
        check_example(cowfold, example, NODE, script)


@as_identity("user")
def test_the_examples_on_another_machine(machine, identity, session):
    compiled = compile_examples(npm_project(session) / "remote", REMOTE, "--skipLibCheck")
    with Ssh(machine, identity) as ssh:
        for example, script in compiled:
            check_example(ssh.via(lambda args: ["cowfold", *args]), example, NODE, script)
        ssh.wait_until_clean()


def test_the_examples_with_a_framework(cowfold, session):
    folder = npm_project(session, frameworks=True) / "examples"
    folder.mkdir()
    cowfold.env["OPENAI_AGENTS_DISABLE_TRACING"] = "1"  # They would be printed.
    (folder / "models.js").write_text(MODELS)
    (folder / "models.d.ts").write_text(MODEL_TYPES)
    for example, script in compile_examples(folder, WITH_MODEL, "--skipLibCheck"):
        check_example(cowfold, example, NODE_22, script)
