# Your site's settings, for all the job scripts. Submit those from the folder that holds slurm/.
# Slurm reads the account and partition before any script runs, so export them in your shell:
#   export SBATCH_ACCOUNT=my-project SBATCH_PARTITION=gpu

# Load the MPI that hpcnas was installed against. Load no CUDA module: JAX brings its own libraries.
# module load mpich

# The kind of that MPI: mpich (also for MVAPICH), openmpi, cray or intel.
SITE_MPI=${SITE_MPI:-mpich}

PYTHON=${PYTHON:-.venv/bin/python}

# Decoded data sets. Every node must see this folder.
# export HPCNAS_CACHE=/scratch/$USER/hpcnas-cache

# A job that stops sooner than this (on a full disk, say) is not requeued.
LEAST_RUN_S=${LEAST_RUN_S:-60}

case $SITE_MPI in
    mpich) plugin=pmi2 ;;
    openmpi) plugin=pmix ;;
    cray) plugin=cray_shasta ;;
    # Give Slurm's library by its full path if it is not among the system's.
    intel) plugin=pmi2 && export I_MPI_PMI_LIBRARY=${I_MPI_PMI_LIBRARY:-libpmi2.so.0} ;;
    *) echo "SITE_MPI is $SITE_MPI: choose from mpich, openmpi, cray, intel" >&2 && return 2 ;;
esac
# Some Slurm releases do not pass --cpus-per-task on to srun by themselves.
LAUNCH=${LAUNCH:-srun --mpi=$plugin --kill-on-bad-exit=1 --cpus-per-task=${SLURM_CPUS_PER_TASK:-1}}
# A trainer that runs out of memory is restarted, so Slurm should not end the other processes for it.
export SLURM_OOM_KILL_STEP=0

# Runs hpcnas with these arguments and ends the script. Status 75 means that the run is not yet finished.
run_hpcnas() {
    # Rank 0 leaves the run's own status here. srun's is 1 or 143 whenever any process of the step was killed.
    export HPCNAS_STATUS_FILE=$PWD/.slurm-$SLURM_JOB_ID.status
    : > "$HPCNAS_STATUS_FILE"
    trap 'rm -f "$HPCNAS_STATUS_FILE"' EXIT
    $LAUNCH "$PYTHON" -m hpcnas "$@"
    local status=$? left
    read -r left < "$HPCNAS_STATUS_FILE"
    status=${left:-$status}
    # In an array, one task's plain job id names the whole array.
    local job=${SLURM_ARRAY_TASK_ID:+${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID}
    job=${job:-$SLURM_JOB_ID}
    # A job that is no longer running was cancelled, or Slurm has requeued it already.
    if [ "$status" = 75 ] && [ $SECONDS -ge "$LEAST_RUN_S" ] &&
        [ "$(squeue -h -j "$job" -o %T || echo RUNNING)" = RUNNING ]; then
        scontrol requeue "$job"
    fi
    exit "$status"
}
