import platform

import pytest
import torch
from gpu_support import (
    GT_710,
    GTX_1080,
    RTX_4090,
    RTX_5090,
    T4,
    V100,
    driver_lists,
    install_nvidia_smi,
    torch_sees,
)
from support import Recorder, linux_only, tiny_settings

import overnight
from overnight import OvernightError
from overnight.launch.torchrun import default_processes
from overnight.models import nvidia
from overnight.models.device import Device, is_out_of_memory

pytestmark = linux_only
VERSION = torch.__version__.partition("+")[0]
GPU = torch.device("cuda", 0)


def refusal():
    with pytest.raises(OvernightError) as raised:
        Device.find()
    assert "--set training.device=cpu" in raised.value.remedy
    return raised.value


@pytest.fixture
def cpu_wheel_beside_a_gpu(monkeypatch, tmp_path):
    driver_lists(monkeypatch, tmp_path, RTX_4090)
    torch_sees(monkeypatch, cuda=None)


def test_an_unusable_gpu_is_refused_before_preparing(cpu_wheel_beside_a_gpu, corpus, tmp_path, monkeypatch):
    monkeypatch.setenv("OVERNIGHT_HOME", str(tmp_path / "home"))
    with pytest.raises(OvernightError, match="RTX 4090: it was built without CUDA"):
        overnight.train(corpus, steps=2, out=tmp_path / "run", settings=tiny_settings())
    assert not (tmp_path / "run").exists() and not list(tmp_path.rglob("tokenizer.json"))
    on_cpu = tiny_settings(training__device="cpu")
    assert overnight.train(corpus, steps=2, out=tmp_path / "run", settings=on_cpu).steps == 2


def test_sampling_takes_the_cpu_and_says_so(trained_run, cpu_wheel_beside_a_gpu, caplog):
    assert overnight.load(trained_run).generate("The", max_tokens=5, temperature=0)
    assert "Using the CPU" in caplog.text and "RTX 4090" in caplog.text


@pytest.mark.parametrize(
    ("card", "driver", "cuda", "seen", "cause", "build", "update"),
    [
        (RTX_4090, "581.29", None, False, "without CUDA", f"{VERSION}+cu130", None),
        (GTX_1080, "581.29", None, False, "without CUDA", f"{VERSION}+cu126", None),
        (RTX_4090, "550.54.14", "13.0", False, "needs driver 580", f"{VERSION}+cu126", None),
        (RTX_5090, "570.86.16", "13.0", False, "needs driver 580", "2.11.0+cu128", None),
        (T4, "470.82.01", "12.6", False, "needs driver 525", f"{VERSION}+cu130", 580),
        (V100, "515.65.01", "13.0", False, "needs driver 580", f"{VERSION}+cu126", 525),
        (V100, "580.95.05", "13.0", True, "no kernels for compute capability 7.0", f"{VERSION}+cu126", None),
        (GTX_1080, "580.95.05", "13.0", True, "compute capability 6.1", f"{VERSION}+cu126", None),
    ],
)
def test_the_remedy_suits_the_card_and_driver(
    monkeypatch, tmp_path, card, driver, cuda, seen, cause, build, update
):
    driver_lists(monkeypatch, tmp_path, card, driver)
    torch_sees(monkeypatch, *([card] if seen else []), cuda=cuda)
    error = refusal()
    assert cause in error.cause and card.name in error.cause
    index = f"https://download.pytorch.org/whl/{build.partition('+')[2]}"
    assert f'"torch=={build}" --index-url {index}\n' in error.remedy
    assert error.remedy.startswith(f"Update the NVIDIA driver to {update}" if update else "Install")


def test_a_card_that_no_build_supports_gets_no_install_command(monkeypatch, tmp_path):
    driver_lists(monkeypatch, tmp_path, GT_710, "525.60")
    torch_sees(monkeypatch, cuda=None)
    assert "pip" not in refusal().remedy


def test_a_card_newer_than_the_build_needs_ptx(monkeypatch, tmp_path):
    driver_lists(monkeypatch, tmp_path, RTX_5090)
    torch_sees(monkeypatch, RTX_5090, cuda="12.6", architectures=["sm_80", "sm_90a"])
    assert "+cu130" in refusal().remedy
    torch_sees(monkeypatch, RTX_5090, cuda="12.6", architectures=["sm_80", "compute_90"])
    assert Device.find().where == GPU


def test_cuda_that_does_not_start_is_quoted(monkeypatch, tmp_path):
    def fail():
        raise RuntimeError("Error 802: system not yet initialized\nmore")

    driver_lists(monkeypatch, tmp_path, RTX_4090)
    torch_sees(monkeypatch)
    monkeypatch.setattr(torch.cuda, "init", fail)
    assert "(Error 802: system not yet initialized)" in refusal().cause


@pytest.mark.parametrize(
    ("environment", "ours"),
    [
        ({"CUDA_VISIBLE_DEVICES": ""}, False),
        ({"CUDA_VISIBLE_DEVICES": "-1"}, False),
        ({"CUDA_VISIBLE_DEVICES": "1"}, False),
        ({"CUDA_VISIBLE_DEVICES": "NoDevFiles", "SLURM_JOB_ID": "7"}, False),
        ({"SLURM_JOB_ID": "7"}, False),
        ({"CUDA_VISIBLE_DEVICES": "0,1"}, True),
        ({"CUDA_VISIBLE_DEVICES": "GPU-8932f937"}, True),
        ({"SLURM_JOB_ID": "7", "CUDA_VISIBLE_DEVICES": "0"}, True),
        ({"SLURM_JOB_ID": "7", "SLURM_GPUS_ON_NODE": "1"}, True),
    ],
)
def test_a_hidden_or_ungranted_gpu_is_no_fault(cpu_wheel_beside_a_gpu, monkeypatch, environment, ours):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert refusal() if ours else Device.find().kind == "cpu"


def test_a_failing_driver_is_a_fault_only_with_a_card(monkeypatch, tmp_path):
    torch_sees(monkeypatch)
    monkeypatch.setattr(nvidia, "_PCI_DEVICES", tmp_path)
    install_nvidia_smi(monkeypatch, tmp_path, "echo NVIDIA-SMI has failed; exit 9")
    assert Device.find().kind == "cpu"
    (slot := tmp_path / "0000:01:00.0").mkdir()
    (slot / "vendor").write_text("0x10de\n")
    (slot / "class").write_text("0x030200\n")
    assert "NVIDIA-SMI has failed" in refusal().cause


def test_a_driver_that_awaits_a_restart_is_refused(monkeypatch, tmp_path):
    torch_sees(monkeypatch)
    complaint = "Failed to initialize NVML: Driver/library version mismatch"
    install_nvidia_smi(monkeypatch, tmp_path, f"echo {complaint}; exit 18")
    assert "Restart" in refusal().remedy


def test_only_gpus_like_the_first_are_used_by_default(monkeypatch):
    torch_sees(monkeypatch, RTX_4090, T4, RTX_4090)
    assert default_processes(None, reporter := Recorder()) == 2
    assert "--procs 3" in reporter.warnings[0]
    assert [Device.find(index=rank).where.index for rank in range(3)] == [0, 2, 1]
    assert default_processes("cpu") == 1
    with pytest.raises(OvernightError, match="more processes than the 3"):
        Device.find(index=3)


def agree(*devices):
    sent = []
    for device in devices:
        device.agree_across_ranks(lambda *values: sent.append(values) or values)
    highest = [max(column) for column in zip(*sent, strict=True)]
    return [device.agree_across_ranks(lambda *_: highest).precision for device in devices]


def test_ranks_take_the_precision_that_all_can_run(monkeypatch):
    torch_sees(monkeypatch, RTX_4090, T4, GTX_1080, cuda="12.6", architectures=["sm_60", "sm_75", "sm_80"])
    bf16, fp16, fp32 = (Device.find(index=rank) for rank in range(3))
    assert agree(bf16, bf16) == ["bf16"] * 2
    assert agree(bf16, fp16) == ["fp16"] * 2
    assert agree(bf16, fp32, fp16) == ["fp32"] * 3
    with pytest.raises(OvernightError, match="on cuda and others on cpu"):
        agree(bf16, Device(torch.device("cpu"), "bf16"))


def test_what_torch_has_cached_counts_as_free(monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (3, 24))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _: 20)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda _: 1)
    assert Device(GPU, "bf16").memory == 22


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", True),
        ("cuDNN error: CUDNN_STATUS_ALLOC_FAILED", True),
        ("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED", True),
        ("CUDA error: out of memory", True),
        ("CUDA error: CUBLAS_STATUS_EXECUTION_FAILED", False),
        ("CUDA error: an illegal memory access was encountered", False),
    ],
)
def test_out_of_memory_is_recognised(message, expected):
    assert is_out_of_memory(RuntimeError(message)) is expected


def test_tf32_is_on_only_within_fp32_training():
    matmul = torch.backends.cuda.matmul
    with pytest.raises(KeyError), Device(GPU, "fp32").tf32():
        assert matmul.allow_tf32 and matmul.fp32_precision == "tf32"
        raise KeyError
    assert not matmul.allow_tf32 and matmul.fp32_precision == "none"
    assert torch.get_float32_matmul_precision() == "highest"
    with Device(GPU, "bf16").tf32():
        assert not matmul.allow_tf32
    matmul.fp32_precision = "ieee"
    with Device(GPU, "fp32").tf32():
        chosen = matmul.fp32_precision
    matmul.fp32_precision = "none"
    assert chosen == "ieee"


def test_expandable_segments_are_used_only_where_they_work(monkeypatch):
    def unsupported(*_, **__):
        raise RuntimeError("CUDA driver error: operation not supported")

    def told(change):
        with monkeypatch.context() as patch:
            settings = torch_sees(patch, RTX_4090)
            patch.setattr(platform, "release", lambda: "6.8.0-generic")
            change(patch)
            Device.find()
            return [setting.removeprefix("expandable_segments:") for setting in settings]

    assert told(lambda patch: None) == ["True"]
    assert told(lambda patch: patch.setattr(torch, "empty", unsupported)) == ["True", "False"]
    assert not told(lambda patch: patch.setenv("PYTORCH_CUDA_ALLOC_CONF", "max_split_size_mb:128"))
    assert not told(lambda patch: patch.setenv("PYTORCH_ALLOC_CONF", "expandable_segments:False"))
    assert not told(lambda patch: patch.setattr(torch.cuda, "memory_reserved", lambda _: 2**21))
    assert not told(lambda patch: patch.setattr(platform, "release", lambda: "6.6-microsoft-standard-WSL2"))
