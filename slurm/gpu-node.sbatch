#!/bin/bash
# A search on one node's GPUs:  sbatch slurm/gpu-node.sbatch --data /path/to/images
# The arguments go to hpcnas. Without --time it plans for this job's limit; with a longer one it requeues.
#SBATCH --job-name=hpcnas
#SBATCH --time=02:00:00
#SBATCH --nodes=1
# One task for each GPU, and one more for rank 0, which needs none.
#SBATCH --gres=gpu:4
#SBATCH --ntasks=5
# Cores compile the next candidates while the GPU trains.
#SBATCH --cpus-per-task=4
#SBATCH --mem-per-cpu=2G
# A warning before the time limit; hpcnas stops on it, and the requeued job continues the run.
#SBATCH --signal=USR1@30
#SBATCH --requeue
#SBATCH --open-mode=append

source slurm/site.sh || exit
run_hpcnas --device gpu "$@"
