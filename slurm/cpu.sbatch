#!/bin/bash
# A search without GPUs:  sbatch slurm/cpu.sbatch --data /path/to/images
#SBATCH --job-name=hpcnas
#SBATCH --time=02:00:00
# Rank 0 and sixteen workers. One core a task is best: workers pool their cores for the final trainings.
#SBATCH --ntasks=17
#SBATCH --cpus-per-task=1
#SBATCH --mem-per-cpu=2G
# A warning before the time limit; hpcnas stops on it, and the requeued job continues the run.
#SBATCH --signal=USR1@30
#SBATCH --requeue
#SBATCH --open-mode=append

source slurm/site.sh || exit
run_hpcnas --device cpu "$@"
