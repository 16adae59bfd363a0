"""Choosing where a network runs."""

import re
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import torch

from engine.errors import DicomnodeError


def choose_device(name: str = "auto") -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if not re.fullmatch(r"cpu|cuda(:\d+)?", name):
        raise DicomnodeError(f"found the device {name!r}; expected auto, cpu, cuda or cuda:N")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise DicomnodeError(
            f"the device {name} was asked for, but PyTorch {torch.__version__} finds "
            f"{torch.cuda.device_count()} CUDA devices; use auto or cpu, or check the NVIDIA driver"
        )
    return device


def describe_device(device: torch.device) -> str:
    return "cpu" if device.type == "cpu" else f"{device} ({torch.cuda.get_device_name(device)})"


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware computes in bfloat16; emulating it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return bool(torch.cpu._is_avx512_bf16_supported())


def half_precision(device: torch.device) -> torch.dtype | None:
    """The 16-bit type that a device converts faster in.

    Some CPUs have bfloat16, but its rounding is so coarse that a change moves pixels far away by 2 HU.
    """
    fast = device.type == "cuda" and torch.cuda.get_device_capability(device) >= (7, 0)
    return torch.float16 if fast else None


def single_core_workers(count: int) -> ThreadPoolExecutor:
    """Threads whose torch operations each use one core.

    A slice to a core beats sharing every small operation between cores, does not stall when another process
    takes one of them, and gives the same pixels whatever the number of cores.
    """
    # Once glibc has seen a block this large freed, it keeps smaller ones for reuse instead of returning each
    # feature map to the system, whose page faults would cost a third of the time.
    torch.empty(30 * 2**20, dtype=torch.uint8)
    threads = torch.get_num_threads()
    ready = Barrier(count + 1)

    def start() -> None:
        torch.get_num_threads()  # torch sets a thread up on first use, which would undo the next line
        torch.set_num_threads(1)
        ready.wait()

    pool = ThreadPoolExecutor(count, thread_name_prefix="engine")
    for _ in range(count):
        pool.submit(start)
    ready.wait()
    torch.set_num_threads(threads)  # the setting above also became the default for new threads
    return pool
