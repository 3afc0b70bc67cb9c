"""Environments that hold what a recipe's install command brings, and nothing else.

The packages are links to those of this environment, so no registry is needed.
"""

import re
import shlex
import sys
import sysconfig
import tomllib
import venv
from importlib.metadata import EntryPoint, distribution
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.deploy.hosts import DEPLOY, ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
SCRIPT = """#!{python}
import pkgutil, sys
if __name__ == "__main__":
    sys.exit(pkgutil.resolve_name("{0.module}:{0.attr}")())
"""


def docker_image(folder, extra_packages=""):
    """The folder of programs that the Dockerfile's install gives."""
    text = (DEPLOY / "docker/Dockerfile").read_text().replace("$EXTRA_PACKAGES", extra_packages)
    return as_documented(folder, text)


def as_documented(folder, text):
    """The folder of programs that the one ``pip install ".[extra]" ...`` in the text gives."""
    ((extra, others),) = re.findall(r'pip install .*"\.\[(\w+)\]"(.*)', text)
    wanted = PROJECT["dependencies"] + PROJECT["optional-dependencies"][extra] + shlex.split(others)
    venv.create(folder, symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    (site / "project.pth").write_text(str(ROOT))
    scripts = [EntryPoint(*script, "console_scripts") for script in PROJECT["scripts"].items()]
    for package in map(distribution, with_dependencies(wanted)):
        scripts += package.entry_points.select(group="console_scripts")
        listed = package.read_text("RECORD").splitlines()
        for top in {re.split("[/,]", line)[0] for line in listed} - {"..", "__pycache__"}:
            if not (site / top).exists():
                (site / top).symlink_to(package.locate_file(top))
    for script in scripts:
        (path := folder / "bin" / script.name).write_text(
            SCRIPT.format(script, python=folder / "bin/python")
        )
        path.chmod(0o755)
    for data in ("etc", "share"):  # JupyterLab keeps its settings and pages there.
        (folder / data).symlink_to(Path(sys.prefix, data))
    return folder / "bin"


def with_dependencies(requirements):
    """The names of the packages that pip would install for these requirements."""
    found, waiting = set(), [(Requirement(text), "") for text in requirements]
    while waiting:
        wanted, by_extra = waiting.pop()
        if wanted.marker and not wanted.marker.evaluate({"extra": by_extra}):
            continue
        name = canonicalize_name(wanted.name)
        for extra in ("", *wanted.extras):
            if (name, extra) not in found:
                found.add((name, extra))
                waiting += [(Requirement(x), extra) for x in distribution(name).requires or ()]
    return {name for name, _ in found}
