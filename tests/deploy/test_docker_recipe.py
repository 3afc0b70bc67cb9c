"""The image's steps, short of a Docker engine."""

import shlex
import shutil

import bigsubspace as bs
from tests.deploy.hosts import DEPLOY, ROOT

LINES = (DEPLOY / "docker/Dockerfile").read_text().splitlines()
STEPS = [line.split(" ", 1) for line in LINES if line and not line.startswith("#")]


def test_the_image_does_not_run_as_root():
    assert [value for step, value in STEPS if step == "USER"] == ["1000"]


def test_the_tests_of_the_recipes_see_only_what_the_image_has(processes, image):
    processes.start(image / "python", "-c", "import s3fs").finish()
    assert "No module named" in processes.start(image / "python", "-c", "import moto").finish(1).err


def test_what_is_copied_installs_the_command(processes, tmp_path):
    allowed = (DEPLOY / "docker/Dockerfile.dockerignore").read_text().split()
    (context := tmp_path / "context").mkdir()
    for *sources, target in (shlex.split(value) for step, value in STEPS if step == "COPY"):
        for source in sources:
            assert f"!{source}" in allowed
            copy = shutil.copytree if (ROOT / source).is_dir() else shutil.copy
            copy(ROOT / source, context / target)
    install = next(value for step, value in STEPS if step == "RUN")
    site = tmp_path / "site"
    # The dependencies are those of this environment, which come from the same lock file.
    offline = {"PIP_NO_INDEX": "1", "PIP_NO_DEPS": "1", "PIP_NO_BUILD_ISOLATION": "0"}

    processes.start(
        "sh", "-c", install, cwd=context, env=offline | {"PIP_TARGET": str(site)}
    ).finish()

    installed = {"PYTHONPATH": str(site)}
    where = "import bigsubspace; print(bigsubspace.__file__)"
    assert processes.start("python", "-c", where, env=installed).finish().out.startswith(str(site))
    version = processes.start(site / "bin/bigsubspace", "--version", env=installed).finish()
    assert bs.__version__ in version.out
