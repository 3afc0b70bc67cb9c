"""``python -m benchmarks [JOB...]``: each job beside its peers, as tables of Markdown."""

import argparse
import sys
from pathlib import Path

from benchmarks import (  # noqa: F401  (they add the jobs)
    classifying,
    commands,
    comparing,
    depths,
    fitting,
    harness,
    ingesting,
    ingesting_stacks,
    inputs,
    many_classes,
    preprocessing,
    shapes,
    starting,
)
from benchmarks.tables import Run


def arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("jobs", nargs="*", metavar="JOB", help=", ".join(harness.JOBS))
    add("--only", default="", help="run the contenders whose name contains this")
    add("--avx2", action="store_true", help="hold every contender to AVX2")
    add("--quick", action="store_true", help="no slow contenders, fewer runs, one fold of a loop")
    add("--prepare", action="store_true", help="only make the inputs and references")
    add("--summary", type=Path, default=inputs.DATA / "summary.md", help="the file to add it to")
    add("--inside", nargs=3, help=argparse.SUPPRESS)
    asked = parser.parse_args()
    if unknown := [word for word in asked.jobs if not jobs_named(word)]:
        parser.error(f"no such job: {', '.join(unknown)}")
    return asked


def jobs_named(word):
    """That job or, for a word such as "shapes", every job whose name begins with it."""
    return [word] if word in harness.JOBS else [x for x in harness.JOBS if x.startswith(f"{word}-")]


def main():
    asked = arguments()
    if asked.inside:
        return harness.measure_here(*asked.inside, asked.quick)
    names = [name for word in asked.jobs or harness.JOBS for name in jobs_named(word)]
    if asked.prepare:
        for name in names:
            harness.JOBS[name].prepare()
            print(f"{name} is prepared", flush=True)
        return None
    run = Run(asked.quick, asked.avx2, asked.only, asked.summary)
    run.begin()
    for name in names:
        run.do(name)
    print(*run.summary, sep="\n")
    return "\n".join(["\nFailed:", *run.failures]) if run.failures else None


if __name__ == "__main__":
    sys.exit(main())
