"""Runs each contender of a job in a fresh process, and checks its answer, time and peak memory."""

import os
import pickle
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

# A contender's time is its best. It runs until it has had so long and so many runs, or PATIENCE.
LEAST_SECONDS, LEAST_RUNS, PATIENCE = 2.0, 4, 25.0
# These would hold BLAS to older instructions or fewer threads than the machine has.
HANDICAPS = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS")

JOBS = {}
_cluster = {"seconds": 0.0, "bytes": 0}


@dataclass
class Job:
    """`prepare` makes the input and returns a function from an answer to its error."""

    title: str
    prepare: Callable
    error: str
    contenders: dict = field(default_factory=dict)

    def contender(self, name, *arguments, target=None, scale=1):
        """Register a generator that sets up, and yields the function to time.

        A peer has the `target` ratio, if any; one that does only part of the job, the `scale`.
        """

        def register(setup):
            self.contenders[name] = (setup, arguments, target, scale)
            return setup

        return register


def job(name, title, error):
    def register(prepare):
        JOBS[name] = Job(title, prepare, error)
        return JOBS[name]

    return register


def peak_bytes():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024


@contextmanager
def cluster(workers=None, memory_limit="auto"):
    """One one-thread worker process a core. Its start is timed, and its memory counted."""
    from bigsubspace.engine.runtime.clusters import local_cluster

    started = time.perf_counter()
    with local_cluster(workers, memory_limit) as processes, processes.get_client() as client:
        _cluster["seconds"] = time.perf_counter() - started
        yield client
        _cluster["bytes"] = sum(client.run(peak_bytes).values())


def clean_environment():
    return {name: value for name, value in os.environ.items() if name not in HANDICAPS}


def restart_unhindered():
    """Start this program again without the `HANDICAPS`, which BLAS reads only as it loads."""
    if os.environ.keys() & set(HANDICAPS):
        os.execve(sys.executable, sys.orig_argv, clean_environment())


def measure_here(job_name, contender, out):
    setup, arguments, _, scale = JOBS[job_name].contenders[contender]
    started, times = time.perf_counter(), []
    with contextmanager(setup)(*arguments) as work:
        ready = time.perf_counter() - started
        while sum(times) < PATIENCE and (len(times) < LEAST_RUNS or sum(times) < LEAST_SECONDS):
            answer = None
            started = time.perf_counter()
            answer = work()
            times.append(time.perf_counter() - started)
    measured = {
        "seconds": scale * min(times),
        "first": scale * times[0],
        "setup": ready - _cluster["seconds"],
        "cluster": _cluster["seconds"],
        "bytes": peak_bytes() + _cluster["bytes"],
    }
    Path(out).write_bytes(pickle.dumps((measured, answer)))


def measure(job_name, contender):
    with tempfile.NamedTemporaryFile() as out:
        command = [sys.executable, "-m", "benchmarks", "--inside", job_name, contender, out.name]
        subprocess.run(command, check=True, env=clean_environment())
        return pickle.loads(Path(out.name).read_bytes())


def duration(seconds):
    if seconds < 0.1:
        return f"{1000 * seconds:.3g} ms"
    return f"{seconds:.3g} s" if seconds < 1000 else f"{seconds:,.0f} s"


def run(job_name, only=""):
    """Print a job's table. Ratios are to its first contender. Returns the targets missed."""
    this, missed, ours = JOBS[job_name], [], None
    error_of = this.prepare()
    print(f"\n### {this.title}\n")
    print(f"| | time | ratio | target | first run | set-up | peak RSS | {this.error} |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    for name, (_, _, target, _) in this.contenders.items():
        if only not in name:
            continue
        found, answer = measure(job_name, name)
        ours = ours or found["seconds"]
        ratio = found["seconds"] / ours
        if target and ratio < target:
            missed.append(f"{job_name}: {ratio:.3g}x {name}, for a target of {target:g}x")
        setup = f"{found['setup']:.1f} s"
        setup += f" + {found['cluster']:.1f} s cluster" if found["cluster"] else ""
        cells = [
            name,
            duration(found["seconds"]),
            f"{ratio:,.0f}" if ratio >= 100 else f"{ratio:.3g}",
            f"{target:,g}" if target else "",
            duration(found["first"]),
            setup,
            f"{found['bytes'] / 1e9:.2f} GB",
            f"{error_of(answer):.1g}",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)
    return missed
