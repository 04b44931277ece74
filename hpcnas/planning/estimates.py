"""Estimates a device's speed where none has been measured."""

from hpcnas.errors import InputError
from hpcnas.planning.inputs import Speed

# FLOP/s in training. An H100 was measured at 0.6 to 0.75 ms a step on networks of about 40 million FLOPs,
# which these figures reproduce. The others are a tenth of the maker's dense bfloat16 peak, as the H100's is,
# or 40% of the float32 peak for cards without bfloat16.
GPUS = {"h200": 99e12, "h100": 99e12, "l40s": 36e12, "a100": 31e12, "a40": 15e12, "v100": 6e12, "t4": 3e12}
_GPU_FIXED_S = 0.5e-3
_CPU_CORE = 90e9  # measured on a core with AVX2
_START_S = 2.0  # measured: compiling a network takes 1 to 3 s on either
_PASSES = 3  # a step costs about three forward passes


def gpu_speed(name: str, batch: int) -> Speed:
    """Returns the estimate for one of GPUS."""
    if name.lower() not in GPUS:
        raise InputError(f"there is no estimate for the GPU {name!r}: choose from {', '.join(GPUS)}")
    return Speed(_GPU_FIXED_S, _PASSES * batch / GPUS[name.lower()], _START_S)


def cautious_speed(batch: int) -> Speed:
    """Returns a CPU core's speed. Any device trains at least the networks that are planned from it."""
    return Speed(0, _PASSES * batch / _CPU_CORE, _START_S)
