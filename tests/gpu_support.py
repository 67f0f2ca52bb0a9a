"""A stand-in `nvidia-smi`, and answers to torch's questions about GPUs. Nothing here can compute."""

import os
import shlex
from dataclasses import dataclass

import torch

CUDA_13_ARCHITECTURES = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120"]


@dataclass(frozen=True)
class Card:
    name: str
    capability: tuple[int, int]


RTX_5090 = Card("NVIDIA GeForce RTX 5090", (12, 0))
RTX_4090 = Card("NVIDIA GeForce RTX 4090", (8, 9))
T4 = Card("Tesla T4", (7, 5))
V100 = Card("Tesla V100-SXM2-16GB", (7, 0))
GTX_1080 = Card("NVIDIA GeForce GTX 1080", (6, 1))
GT_710 = Card("NVIDIA GeForce GT 710", (3, 5))


def install_nvidia_smi(monkeypatch, folder, script):
    path = folder / "bin" / "nvidia-smi"
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    monkeypatch.setenv("PATH", f"{path.parent}{os.pathsep}{os.environ['PATH']}")
    for name in "CUDA_VISIBLE_DEVICES", "SLURM_JOB_ID", "SLURM_GPUS_ON_NODE":
        monkeypatch.delenv(name, raising=False)


def driver_lists(monkeypatch, folder, card, driver="580.95.05"):
    """The machine has this card. Drivers before 510 refuse to be asked for its compute capability."""
    row = shlex.quote(f"{card.name}, {driver}")
    capability = "echo {}', {}.{}'".format(row, *card.capability)
    if int(driver.partition(".")[0]) < 510:
        capability = """echo 'Field "compute_cap" is not a valid field to query.'; exit 2"""
    install_nvidia_smi(monkeypatch, folder, f'case "$1" in *compute_cap) {capability};; *) echo {row};; esac')


def torch_sees(monkeypatch, *cards, cuda="13.0", architectures=CUDA_13_ARCHITECTURES):
    """torch is a build for that CUDA, and opens these cards. Returns what its allocator is told."""

    def card(device):
        return cards[getattr(device, "index", device)]

    answers = {
        "is_available": lambda: bool(cards),
        "device_count": lambda: len(cards),
        "get_arch_list": lambda: architectures,
        "get_device_name": lambda device: card(device).name,
        "get_device_capability": lambda device: card(device).capability,
        "set_device": lambda device: None,
        "memory_reserved": lambda device: 0,
    }
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, answer)
    monkeypatch.setattr(torch.version, "cuda", cuda)
    told = []
    if cards:
        empty = torch.empty
        monkeypatch.setattr(torch, "empty", lambda *size, device=None, **options: empty(*size, **options))
        monkeypatch.setattr(torch._C, "_accelerator_setAllocatorSettings", told.append)
    return told
