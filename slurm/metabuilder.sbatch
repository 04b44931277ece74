#!/bin/bash
# Metabuilder's experiments at full size: all 49,000 training images, an offline log of 10,000
# random networks, 100 online networks an arm, and limits of 3 to 10 layers. Each array task is one run.
#
# From the repository's root, with the data fetched (python -m hpcnas data cifar10):
#
#   log=$(sbatch --parsable --array=0 slurm/metabuilder.sbatch)
#   rest=$(sbatch --parsable --array=1-39 --dependency=afterok:$log slurm/metabuilder.sbatch)
#   sbatch --array=40 --dependency=afterany:$rest slurm/metabuilder.sbatch
#
# Task 0 makes the offline log. The task after the last run only writes the CSVs and figures.
# Submitting a task again continues its run. Give task 0 as many GPUs as you can.
#
#SBATCH --job-name=metabuilder
#SBATCH --ntasks=5
#SBATCH --cpus-per-task=4
#SBATCH --mem-per-cpu=2G
#SBATCH --nodes=1
#SBATCH --gpus-per-node=4
#SBATCH --time=12:00:00
set -euo pipefail
source slurm/site.sh || exit

reproduce() {
    "$PYTHON" -m benchmarks.papers.metabuilder --data "${DATA:-cifar10}" --out "${OUT:-results/metabuilder-full}" \
        --launcher "$LAUNCH" --train-size 0 --offline 10000 --online 100 --limits 3 4 5 6 7 8 9 10 \
        --final-epochs 10 "$@"
}

mapfile -t runs < <(reproduce --list)
reproduce --only "${runs[@]:${SLURM_ARRAY_TASK_ID:?submit this with --array}:1}"
