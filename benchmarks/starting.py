"""Start-up."""

import subprocess
import sys
from pathlib import Path

from benchmarks.harness import job


@job("start", "Start-up, in a new interpreter", "exit code", tolerance=0, dtype="")
def start():
    return abs


@start.contender("`import sklearn.decomposition`", "-c", "import sklearn.decomposition", target=4)
@start.contender("`import bigsubspace`", "-c", "import bigsubspace")
@start.contender("`bigsubspace --help`", Path(sys.executable).with_name("bigsubspace"), "--help")
def new_interpreter(*arguments):
    yield lambda: subprocess.run([sys.executable, *arguments], capture_output=True).returncode
