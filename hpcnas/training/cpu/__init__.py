"""Makes training fast on a CPU. It runs the blocks' own Flax modules, and holds no description of any block.

Compiling is slow on a CPU, and calling a program is cheap. So `tracing` cuts each block's module at its
tuned operations, `programs` compiles each piece once for its shape, and `graph` chains the programs, which
all networks share, into forward and backward passes. The rest of hpcnas uses only
`learner.CpuLearner`, `data_parallel.DataParallelLearner` and `kernels.CPU_KERNELS`.
"""
