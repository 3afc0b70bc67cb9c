#!/usr/bin/env python3
# fmt: off
#SBATCH --job-name=bigsubspace
#SBATCH --cpus-per-task=2
#SBATCH --mem=8G
#SBATCH --time=12:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
# fmt: on
"""Runs a bigsubspace command on workers that it submits to Slurm, over TLS.

In a clone, install it into an environment that every node can see:

    pip install ".[slurm]"

Then, with that environment active, and in a folder that every node can see:

    sbatch job.py --jobs 8 compare images.zarr comparison --checkpoint checkpoint

The workers get this job's time limit, which sbatch's --time sets. Their partition, account and
network interface are dask-jobqueue's settings, such as DASK_JOBQUEUE__SLURM__QUEUE.
"""

import argparse
import os
import shlex
import subprocess
import sys

import dask
from dask_jobqueue import SLURMCluster

from bigsubspace.cli import main as bigsubspace


def time_limit() -> str:
    """This job's, as sbatch takes it. Workers start later, so with the same they outlast it."""
    command = ["squeue", "--noheader", "--format=%l", "--jobs", os.environ["SLURM_JOB_ID"]]
    return subprocess.check_output(command, text=True).split()[0]


def main() -> None:
    parser = argparse.ArgumentParser(description="Run a bigsubspace command on Slurm workers.")
    parser.add_argument("--jobs", type=int, default=4, help="worker jobs to submit (4)")
    parser.add_argument("--cores", type=int, default=4, help="of each job, a worker on each (4)")
    parser.add_argument("--memory", default="16GB", help="of each job (16GB)")
    parser.add_argument("command", nargs=argparse.REMAINDER, help="as given to bigsubspace")
    options = parser.parse_args()
    if "SLURM_JOB_ID" not in os.environ:
        parser.error("this script is itself a Slurm job: submit it with sbatch")

    dask.config.update_defaults({"bigsubspace": {"worker-timeout": "2h"}})  # They may be queued.
    dask.config.update_defaults({"jobqueue": {"slurm": {"walltime": time_limit()}}})
    with (
        SLURMCluster(
            cores=options.cores,
            processes=options.cores,
            memory=options.memory,
            python=shlex.quote(sys.executable),
            # A key made for this run, which the workers get in a file that only its owner can read.
            security=True,
            shared_temp_directory=".",
            scheduler_options={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            worker_extra_args=["--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
        ) as cluster,
        cluster.get_client(),
    ):
        cluster.scale(jobs=options.jobs)
        bigsubspace(options.command, prog_name="bigsubspace")


if __name__ == "__main__":
    main()
