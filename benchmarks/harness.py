"""Jobs and their contenders, and how one contender is timed in a fresh process."""

import os
import pickle
import re
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import psutil

# A contender's time is its best. It runs until it has had so long and so many runs, or until the
# runs after the first have taken PATIENCE.
LEAST_SECONDS, LEAST_RUNS, PATIENCE, QUICK_PATIENCE = 1.0, 4, 25.0, 2.0
# A run this long is repeated only if the system took over such a share of it, as it does where
# memory is slow to touch for the first time, or files are not yet cached.
LONG_SECONDS, STALLED_SHARE = 10.0, 0.05
# These would hold BLAS to older instructions, or to fewer or sleepier threads than it could have.
HANDICAPS = (
    "OPENBLAS_CORETYPE",
    "OPENBLAS_L2_SIZE",
    "OPENBLAS_NUM_THREADS",
    "OPENBLAS_THREAD_TIMEOUT",
    "OMP_NUM_THREADS",
)
# These make each library behave as on a processor that has nothing later than AVX2.
AS_AVX2 = {
    "BIGSUBSPACE_AVX2_ONLY": "1",
    "OPENBLAS_CORETYPE": "Haswell",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "FAISS_SIMD_LEVEL": "AVX2",
    "OPENCV_CPU_DISABLE": "AVX_VNNI,AVX512F,AVX512-COMMON,AVX512-SKX,AVX512-CLX,AVX512-ICL",
    "OPENCV_IPP": "avx2",
}


@dataclass
class Contender:
    """One way of doing a job. It is ours if its name has "bigsubspace" in it, or else a peer.

    Attributes
    ----------
    setup : generator function of `arguments`
        Sets up, yields the function to time, which returns the answer, and then clears up.
    target, avx2_target : float, optional
        The least that a peer's time over ours may be; and without VNNI, if that differs.
    tolerance : float, optional
        The largest error of this answer, in place of the job's. Without it a peer's is only shown.
    parts : (int, str), optional
        The work is a loop over so many like things, as (5, "folds"). `setup` takes, as its last
        argument, how many of them to do, and the time is scaled up to all.
    most_parts : int, optional
        How many of them a full run does, if not all. A quick run does one.
    slow : bool
        A quick run leaves it out.
    once : bool
        It is run only once, whatever that takes.
    """

    name: str
    setup: Callable
    arguments: tuple
    target: float | None = None
    avx2_target: float | None = None
    tolerance: float | None = None
    parts: tuple[int, str] | None = None
    most_parts: int | None = None
    slow: bool = False
    once: bool = False

    @property
    def is_ours(self):
        return "bigsubspace" in self.name

    def parts_timed(self, quick):
        return 1 if quick else self.most_parts or self.parts[0]

    def label(self, quick):
        """The name, which says so if only some of the work is timed."""
        if self.parts and (timed := self.parts_timed(quick)) < self.parts[0]:
            return f"{self.name} ({timed} of {self.parts[0]} {self.parts[1]} timed)"
        return self.name


@dataclass
class Job:
    """`prepare` makes the input and the reference, and returns a function from an answer to its
    `error`. An error of ours over `tolerance` fails the run. Ratios are to the first contender."""

    title: str
    prepare: Callable
    error: str
    tolerance: float
    dtype: str
    contenders: dict[str, Contender] = field(default_factory=dict)

    def contender(self, name, *arguments, **settings):
        """Register the `setup` of a `Contender`."""

        def register(setup):
            self.contenders[name] = Contender(name, setup, arguments, **settings)
            return setup

        return register


@dataclass
class Measurement:
    """What is learnt of a contender in its own process. `notes` and `excesses` are sentences."""

    times: list[float] = field(default_factory=list)
    setup_seconds: float = 0.0
    cluster_seconds: float = 0.0
    peak_bytes: int = 0
    notes: list[str] = field(default_factory=list)
    excesses: list[str] = field(default_factory=list)
    answer: object = None

    @property
    def seconds(self):
        return min(self.times)


JOBS: dict[str, Job] = {}
_here = Measurement()


def job(name, title, error, *, tolerance, dtype="uint8"):
    """Register the `prepare` of a `Job`."""

    def register(prepare):
        JOBS[name] = Job(title, prepare, error, tolerance, dtype)
        return JOBS[name]

    return register


def note(what, value, unit="", most=None):
    """For a contender to report a figure other than its time. Over `most` it misses a target."""
    text = f"{what} {value:.3g} {unit}".strip()
    _here.notes.append(text)
    if most is not None and value > most:
        _here.excesses.append(f"{text}, for a target of at most {most:.3g}")


def duration(seconds):
    if seconds < 0.1:
        return f"{1000 * seconds:.3g} ms"
    return f"{seconds:.3g} s" if seconds < 1000 else f"{seconds:,.0f} s"


def peak_bytes():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024


@contextmanager
def cluster(workers=None, memory_limit="auto"):
    """One one-thread worker process a core. Its start is timed, and its memory counted."""
    from bigsubspace.engine.runtime.clusters import local_cluster

    started = time.perf_counter()
    with local_cluster(workers, memory_limit) as processes, processes.get_client() as client:
        _here.cluster_seconds = time.perf_counter() - started
        yield client
        _here.peak_bytes = sum(client.run(peak_bytes).values())


def clean_environment():
    return {name: value for name, value in os.environ.items() if name not in HANDICAPS}


def restart_unhindered():
    """Start this program again without the `HANDICAPS`, which BLAS reads only as it loads."""
    if os.environ.keys() & set(HANDICAPS):
        os.execve(sys.executable, sys.orig_argv, clean_environment())


def stalled_seconds():
    """How long the machine's cores have spent in the system, or waiting for its disks."""
    spent = psutil.cpu_times()
    return spent.system + spent.iowait


def needs_another_run(times, stalled, quick):
    """One rule for us and the peers. `stalled` is the system's time since the first run began."""
    if min(times) > LONG_SECONDS:
        return len(times) == 1 and stalled > STALLED_SHARE * times[0]
    is_short = len(times) < LEAST_RUNS or sum(times[1:]) < LEAST_SECONDS
    return is_short and sum(times[1:]) < (QUICK_PATIENCE if quick else PATIENCE)


def measure_here(job_name, name, out, quick):
    this = JOBS[job_name].contenders[name]
    parts = [this.parts_timed(quick)] if this.parts else []
    started, times = time.perf_counter(), []
    with contextmanager(this.setup)(*this.arguments, *parts) as work:
        _here.setup_seconds = time.perf_counter() - started - _here.cluster_seconds
        before = stalled_seconds()
        while not times or (
            not this.once and needs_another_run(times, stalled_seconds() - before, quick)
        ):
            _here.answer = None
            started = time.perf_counter()
            _here.answer = work()
            times.append(time.perf_counter() - started)
    _here.times = [each * this.parts[0] / parts[0] for each in times] if parts else times
    command_bytes = 1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    _here.peak_bytes = max(_here.peak_bytes + peak_bytes(), command_bytes)
    Path(out).write_bytes(pickle.dumps(_here))


def measure(job_name, name, quick, avx2):
    """The `Measurement` of a contender in a process of its own, or None if that process failed."""
    with tempfile.NamedTemporaryFile() as out:
        command = [sys.executable, "-m", "benchmarks", "--inside", job_name, name, out.name]
        environment = clean_environment() | (AS_AVX2 if avx2 else {})
        ended = subprocess.run(command + ["--quick"] * quick, env=environment)
        return None if ended.returncode else pickle.loads(Path(out.name).read_bytes())
