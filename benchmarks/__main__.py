"""``python -m benchmarks [JOB...]``: each job beside its peers, as tables of Markdown."""

import argparse
import sys

from benchmarks import (  # noqa: F401  (they add the jobs)
    classifying,
    fitting,
    harness,
    ingesting,
    ingesting_stacks,
    many_classes,
    preprocessing,
    starting,
)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join(harness.JOBS))
    parser.add_argument("--only", default="", help="run the contenders whose name contains this")
    parser.add_argument("--inside", nargs=3, help=argparse.SUPPRESS)
    asked = parser.parse_args()
    if asked.inside:
        return harness.measure_here(*asked.inside)
    if unknown := set(asked.jobs) - set(harness.JOBS):
        parser.error(f"no such job: {', '.join(unknown)}")
    missed = [miss for name in asked.jobs or harness.JOBS for miss in harness.run(name, asked.only)]
    return "\n".join(["\nTargets missed:", *missed]) if missed else None


if __name__ == "__main__":
    sys.exit(main())
