#!/bin/bash
# A search on many nodes' GPUs:  sbatch --nodes=16 slurm/gpu-nodes.sbatch --data /path/to/images --time 12h
#SBATCH --job-name=hpcnas
#SBATCH --time=04:00:00
#SBATCH --nodes=4
# Ask for GPUs by node, never by task: Slurm would count rank 0 as needing one.
#SBATCH --gres=gpu:4
# Room for one task more than a node has GPUs. Only the first node uses it, for rank 0.
#SBATCH --ntasks-per-node=5
#SBATCH --cpus-per-task=4
#SBATCH --mem-per-cpu=2G
# A warning before the time limit; hpcnas stops on it, and the requeued job continues the run.
#SBATCH --signal=USR1@30
#SBATCH --requeue
#SBATCH --open-mode=append

source slurm/site.sh || exit
# Dealt out in turn, the tasks come to one for each GPU, and the one left over falls to the first node.
LAUNCH="$LAUNCH --distribution=cyclic --ntasks=$((SLURM_JOB_NUM_NODES * (SLURM_NTASKS_PER_NODE - 1) + 1))"
run_hpcnas --device gpu "$@"
