"""Each Dockerfile of the corpus gives what Docker's engine makes of it. See corpus.py."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Iterator, Union

import pytest

from contents import contents
from corpus import CALLER, CASES, CONFIGS, FILES_HOST, REFUSED, Case, base_layers, serve_files
from harness.archives import docker_archive
from harness.engine import Builder
from harness.identity import as_identity
from harness.machine import Machine
from harness.runner import Cowfold
from harness.session import Session

pytestmark = pytest.mark.images()
Image = dict[str, Any]
MOUNT_POINTS = {"/dev", "/proc", "/sys"}  # which Docker leaves after a RUN, and cowfold must not


@pytest.fixture(scope="module")
def docker_made(request: pytest.FixtureRequest, session: Session) -> dict[str, Union[Image, str]]:
    """The image that Docker builds from each selected case, or its complaint."""
    def build(case: Case) -> Union[Image, str]:
        context = case.write_context(machine.mkdir(f"contexts/{case.name}"), 1234, for_docker=True)
        done = subprocess.run(
            [*docker.client, "build", "--network=none", "-t", case.name, *case.options, "."],
            cwd=context, env={**docker.env, **CALLER}, capture_output=True, text=True)
        if done.returncode:
            return done.stderr
        image = contents(docker.request("GET", f"/images/{case.name}/get"))
        return {key: value for key, value in image.items() if key not in MOUNT_POINTS}

    selected = [item.callspec.params.get("case") for item in request.session.items
                if "docker_made" in item.fixturenames]
    cases = [case for case in [*CASES.values(), *REFUSED.values()]
             if case in selected or None in selected]
    with Machine(session) as machine, serve_files(machine), Builder(machine) as docker:
        for name, config in CONFIGS.items():
            docker.request("POST", "/images/load", docker_archive(
                machine.dir / name, base_layers(), name=f"{name}:latest", config=config
            ).read_bytes())
        with ThreadPoolExecutor(3) as pool:
            return dict(zip([case.name for case in cases], pool.map(build, cases)))


@pytest.fixture(autouse=True)
def files(machine: Machine) -> Iterator[None]:
    with serve_files(machine):
        yield


def import_bases(cowfold: Cowfold, *cases: Case) -> None:
    for name, config in CONFIGS.items():
        if any(name.encode() in case.text for case in cases):
            archive = docker_archive(cowfold.machine.dir / name, base_layers(), config=config)
            cowfold("image", "import", archive, name)


def compare(cowfold: Cowfold, case: Case, theirs: Union[Image, str]) -> None:
    assert isinstance(theirs, dict), f"Docker refused {case.name}: {theirs}"
    context = case.write_context(cowfold.home / case.name, cowfold.identity.uid)
    cowfold("build", "--allow", FILES_HOST, "-t", case.name, *case.options, ".", cwd=context,
            env=CALLER)
    ours = contents(cowfold("image", "export", case.name, "-").raw)
    differences = [f"{key}\n  Docker:  {theirs.get(key)}\n  cowfold: {ours.get(key)}"
                   for key in sorted({*ours, *theirs}) if ours.get(key) != theirs.get(key)]
    if differences:
        pytest.fail("\n".join([f"{case.name} differs:", *differences]), pytrace=False)


@as_identity("user")
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_same_image(docker_made: dict, cowfold: Cowfold, case: Case) -> None:
    import_bases(cowfold, case)
    compare(cowfold, case, docker_made[case.name])


@as_identity("root")
def test_same_images_from_one_cache(docker_made: dict, cowfold: Cowfold) -> None:
    import_bases(cowfold, *CASES.values())
    for case in CASES.values():
        compare(cowfold, case, docker_made[case.name])


@as_identity("user")
@pytest.mark.parametrize("case", REFUSED.values(), ids=REFUSED)
def test_same_refusal(docker_made: dict, cowfold: Cowfold, case: Case) -> None:
    assert isinstance(docker_made[case.name], str), "Docker builds it"
    import_bases(cowfold, case)
    context = case.write_context(cowfold.home / case.name, cowfold.identity.uid)
    stderr = cowfold.refuse("build", "-t", "refused", context, expect=None)
    assert "Dockerfile:" in stderr
    assert "refused" not in cowfold("image", "ls").stdout
