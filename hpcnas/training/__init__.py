"""Trains one network, without knowing of searches or MPI. The modules `job` and `recipes` import no JAX."""
