"""Runs jobs on MPI ranks, local processes or a simulation. No other package uses mpi4py."""
