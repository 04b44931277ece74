#!/bin/bash
# Each strategy with three seeds, a job apiece:  sbatch slurm/compare.sbatch --data /path/to/images
# Give no --out: each task needs a folder of its own.
# Afterwards:  python -m hpcnas report results/job-JOBID_*
#SBATCH --job-name=hpcnas-compare
#SBATCH --array=0-8
#SBATCH --time=01:00:00
#SBATCH --nodes=1
#SBATCH --gres=gpu:1
#SBATCH --ntasks=2
#SBATCH --cpus-per-task=4
#SBATCH --mem-per-cpu=2G
# A warning before the time limit; hpcnas stops on it, and the requeued job continues the run.
#SBATCH --signal=USR1@30
#SBATCH --requeue
#SBATCH --open-mode=append

strategies=(guided evolution random)
count=${#strategies[@]}

source slurm/site.sh || exit
run_hpcnas --strategy "${strategies[SLURM_ARRAY_TASK_ID % count]}" --seed $((SLURM_ARRAY_TASK_ID / count)) "$@"
