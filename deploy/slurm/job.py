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

With the environment active, and in a folder that every node can see:

    sbatch job.py --jobs 8 compare images.zarr comparison --checkpoint checkpoint

The partition, account, time limit and network interface of the workers are dask-jobqueue's
settings, such as DASK_JOBQUEUE__SLURM__QUEUE.
"""

import argparse
import shlex
import sys

import dask
from dask_jobqueue import SLURMCluster

from bigsubspace.cli import main as bigsubspace


def main() -> None:
    parser = argparse.ArgumentParser(description="Run a bigsubspace command on Slurm workers.")
    parser.add_argument("--jobs", type=int, default=4, help="worker jobs to submit (4)")
    parser.add_argument("--cores", type=int, default=4, help="of each job, a worker on each (4)")
    parser.add_argument("--memory", default="16GB", help="of each job (16GB)")
    parser.add_argument("command", nargs=argparse.REMAINDER, help="as given to bigsubspace")
    options = parser.parse_args()

    dask.config.update_defaults({"bigsubspace": {"worker-timeout": "2h"}})  # They may be queued.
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
