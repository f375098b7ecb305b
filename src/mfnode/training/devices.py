"""Which device a run is trained on."""

import logging
import math
import os
import tempfile
import warnings
from functools import cache
from itertools import count
from pathlib import Path

import torch
from filelock import FileLock, Timeout

from mfnode.errors import UserError
from mfnode.kernels.gpu import is_interpreted
from mfnode.spec import Spec

log = logging.getLogger("mfnode")
_held: dict[int, FileLock] = {}  # the GPU that this process has taken. Its lock ends with the process


class _NoGpu(Exception):
    """The text says why torch cannot use one."""


def choose_device(spec: Spec) -> torch.device:
    """A GPU on which torch has computed, or else the CPU if the spec and the job allow that."""
    stays = spec.compute.device == "cpu" or _is_sooner_on_the_cpu(spec)
    device = torch.device("cpu") if stays else _gpu_or_cpu(spec)
    if device.type == "cpu" and spec.compute.kernels == "triton" and not is_interpreted():
        raise UserError(
            "compute.kernels: is triton, but this run is on the CPU. Set it to auto, or use a GPU, or set "
            "TRITON_INTERPRET=1 in the environment to try the kernels slowly."
        )
    return device


def name_of(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu"


def capacity(device: torch.device) -> float:
    """Bytes of a GPU's own memory. The CPU's is the host's, which `prices.limits` knows."""
    return torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else math.inf


def _is_gpu_job() -> bool:
    return os.environ.get("MFNODE_GPU_JOB") == "1"  # the workflow sets it where it has asked for a GPU


def _is_sooner_on_the_cpu(spec: Spec) -> bool:
    """Whether this is a job of a brief study, and nobody has asked for a GPU."""
    is_free_to_choose = (
        spec.compute.device == "auto" and spec.compute.kernels != "triton" and not _is_gpu_job()
    )
    return is_free_to_choose and os.environ.get("MFNODE_BRIEF_JOB") == "1"


def _gpu_or_cpu(spec: Spec) -> torch.device:
    try:
        return _gpu(of_its_own=_is_gpu_job())
    except _NoGpu as reason:
        if spec.compute.device == "cuda":
            raise UserError(
                f"compute.device: is cuda, but {reason}. Use auto or cpu, or a GPU that this torch supports."
            ) from None
        if _is_gpu_job():
            raise UserError(
                f"this job was given a GPU, but {reason}. Install a torch that supports the GPU and its "
                "driver, or offer no gpu resource, or set compute.device: cpu."
            ) from None
        if _seems_to_have_a_gpu():
            warn_once(f"Training on the CPU, because {reason}. Set compute.device: cpu to choose that.")
    return torch.device("cpu")


def _gpu(of_its_own: bool) -> torch.device:
    with warnings.catch_warnings(record=True, action="always") as said:  # torch only warns of an old driver
        available = torch.cuda.is_available()
    if not available:
        detail = _first_line(said[0].message) if said else f"it is version {torch.__version__}"
        raise _NoGpu(f"torch finds no GPU here ({detail})")
    if (
        torch.backends.cuda.matmul.fp32_precision == "tf32"
    ):  # some containers enable it when torch is imported
        torch.set_float32_matmul_precision("highest")
    if not of_its_own:
        return _tried(torch.device("cuda"))
    if _held:
        return torch.device("cuda", *_held)
    candidates = list(range(torch.cuda.device_count()))
    while True:
        index, lock = _least_shared(candidates)
        try:
            device = _tried(torch.device("cuda", index))
        except _NoGpu:
            lock.release()
            candidates.remove(index)
            if not candidates:
                raise
        else:
            _held[index] = lock
            torch.cuda.set_device(index)  # Triton, streams and graphs use the current device
            return device


def _tried(device: torch.device) -> torch.device:
    """torch lists GPUs for which it has no code, such as those older than its build."""
    try:
        ones = torch.ones(2, 2, device=device)
        (ones @ ones).tanh().sum().item()
    except RuntimeError as error:
        raise _NoGpu(f"torch {torch.__version__} cannot compute on the GPU ({_first_line(error)})") from None
    return device


def _least_shared(candidates: list[int]) -> tuple[int, FileLock]:
    """A GPU that no other job of this user holds. With more jobs than GPUs, they share in turn."""
    names = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    for seat in count():
        for index in candidates:
            name = (names[index] if index < len(names) else "").strip().replace("/", "-") or str(index)
            path = Path(tempfile.gettempdir()) / f"mfnode-{os.getuid()}-gpu-{name}-{seat}.lock"
            lock = FileLock(path, blocking=False, thread_local=False)
            try:
                lock.acquire()
            except Timeout:
                continue
            return index, lock
    raise AssertionError("the seats never end")


def _seems_to_have_a_gpu() -> bool:
    """Whether a scheduler or the user named one, or the driver lists one."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is not None:
        return visible not in ("", "-1", "NoDevFiles")
    return "SLURM_JOB_GPUS" in os.environ or "SLURM_STEP_GPUS" in os.environ or torch.cuda.device_count() > 0


def _first_line(message: object) -> str:
    return str(message).strip().partition("\n")[0]


@cache
def warn_once(message: str) -> None:
    log.warning(message)
