"""Asks NVIDIA's driver about its cards, and says which of JAX's CUDA builds suits them.

It needs only the standard library, since the Makefile runs it to choose the extra to install.
"""

import os
import shutil
import subprocess
from importlib.util import find_spec
from pathlib import Path

_NO_DEVICES_FOUND = 6  # nvidia-smi's exit status
_HUNG_S = 60  # a faulty driver can keep nvidia-smi from ever answering
_PLUGINS = {"cuda": "jax_cuda13_plugin", "cuda12": "jax_cuda12_plugin"}  # by extra; JAX prefers the first
_CUDA_13_CAPABILITY = 7.5  # CUDA 13 has dropped the V100 and all older cards
_CUDA_13_DRIVER = 580
_CUDA_12_DRIVER = 525
_CUDA_LIBRARIES = ("libcudart.so*", "libcublas.so*", "libcudnn.so*")


def query(*fields: str) -> list[list[str]] | None:
    """Returns these fields of each card that the driver shows, or None if there are cards but no answer."""
    if not shutil.which("nvidia-smi"):
        return []
    command = ["nvidia-smi", f"--query-gpu={','.join(fields)}", "--format=csv,noheader"]
    try:
        answer = subprocess.run(command, capture_output=True, text=True, timeout=_HUNG_S)
    except subprocess.TimeoutExpired:
        return None
    if answer.returncode:
        return None if answer.returncode != _NO_DEVICES_FOUND and Path("/dev/nvidiactl").exists() else []
    return [line.split(", ") for line in answer.stdout.splitlines() if line.strip()]


def has_only_amd_gpus() -> bool:
    """Says whether the job was given GPUs through ROCm's variable, on a node without NVIDIA's driver."""
    return bool(os.environ.get("ROCR_VISIBLE_DEVICES")) and not shutil.which("nvidia-smi")


def suitable_extra() -> str:
    """Returns the extra that this node's cards and driver need. A driver too old to say gets CUDA 12."""
    cards = query("compute_cap", "driver_version")
    is_recent = cards and all(
        capability[0].isdigit()
        and float(capability) >= _CUDA_13_CAPABILITY
        and int(driver.split(".")[0]) >= _CUDA_13_DRIVER
        for capability, driver in cards
    )
    return "cuda" if is_recent else "cuda12"


def installation_faults() -> list[str]:
    """Says what about this node's installation can keep JAX from its GPUs, and how to mend it."""
    if has_only_amd_gpus():
        return ["ROCR_VISIBLE_DEVICES names AMD GPUs, and hpcnas trains only on NVIDIA's"]
    if not (cards := query("name", "driver_version")):
        return ["NVIDIA's driver shows no GPU (see nvidia-smi)"]
    (name, driver), needed = cards[0], suitable_extra()
    installed = next((extra for extra, plugin in _PLUGINS.items() if find_spec(plugin)), None)
    if int(driver.split(".")[0]) < _CUDA_12_DRIVER:
        return [f"JAX needs a driver from {_CUDA_12_DRIVER} on, and this one is {driver}"]
    if not installed:
        return [f"install the '{needed}' extra, for the {name} on driver {driver}"]
    if (installed, needed) == ("cuda", "cuda12"):
        return [
            f"CUDA 13 does not run the {name} on driver {driver}: uninstall jax-cuda13-plugin and "
            "jax-cuda13-pjrt, and install the 'cuda12' extra"
        ]
    folders = filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep))
    return [
        f"{folder} in LD_LIBRARY_PATH can hide the CUDA libraries that came with JAX: unload that module"
        for folder in folders
        if any(any(Path(folder).glob(pattern)) for pattern in _CUDA_LIBRARIES)
    ]


if __name__ == "__main__":
    print(suitable_extra())
