#!/usr/bin/env bash
# Runs job.py on a throwaway one-node Slurm, and exits with the job's exit code:
#
#   deploy/slurm/one-node.sh --jobs 2 --cores 1 --memory 2GB demo
#
# Needs root, and Debian's slurm-wlm, munge and iproute2. Slurm gets a network, a /run and
# processes of its own, so nothing can reach it and nothing outlives this script.
set -euo pipefail

if (($$ != 1)); then
  exec unshare --net --uts --mount --pid --mount-proc --kill-child bash "$0" "$@"
fi

ip link set lo up
ip address add 127.0.0.2/8 dev lo # Slurm looks up names only if there is a second address.
hostname node

state=/run/slurm
mount -t tmpfs -o mode=755 slurm /run
mkdir -p $state/{controller,node} /run/munge
printf '127.0.0.1 localhost\n127.0.0.2 node\n' >$state/hosts
mount --bind $state/hosts /etc/hosts

export SLURM_CONF=$state/slurm.conf
cat >$SLURM_CONF <<CONF
ClusterName=one-node
SlurmctldHost=node
SlurmUser=root
StateSaveLocation=$state/controller
SlurmdSpoolDir=$state/node
SlurmctldLogFile=$state/controller.log
SlurmdLogFile=$state/node.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=batch_sched_delay=0
NodeName=node CPUs=32 RealMemory=131072
PartitionName=main Nodes=node Default=YES
CONF

mungekey --create --keyfile=$state/munge.key
munged --force --key-file=$state/munge.key --log-file=$state/munge.log \
  --seed-file=$state/munge.seed
slurmctld
slurmd

SECONDS=0
until [[ $(sinfo --noheader --format=%t) == idle ]]; do
  if ((SECONDS > 120)); then
    tail $state/*.log >&2
    exit 1
  fi
  sleep 0.2
done

sbatch --wait "$(dirname "$0")/job.py" "$@"
