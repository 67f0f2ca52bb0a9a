"""What only a GPU can show. `benchmarks/gpu.py` runs these."""

import pytest
import torch
from conversation_support import write_faq
from support import Recorder, metrics, tiny_settings

import overnight
from overnight.models.device import Device

KIND = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else None
pytestmark = [pytest.mark.hardware, pytest.mark.skipif(KIND is None, reason="no GPU")]
cuda_only = pytest.mark.skipif(KIND != "cuda", reason="no CUDA GPU")


def train(corpus, out, steps=30, **changes):
    return overnight.train(corpus, steps=steps, out=out, procs=1, settings=tiny_settings(**changes))


@pytest.mark.parametrize("recipe", ["portable", "classic"])
@pytest.mark.parametrize(
    "precision", ["fp32", pytest.param("bf16", marks=cuda_only), pytest.param("fp16", marks=cuda_only)]
)
def test_the_gpu_learns_what_the_cpu_does(corpus, tmp_path, recipe, precision):
    expected = train(corpus, tmp_path / "cpu", recipe=recipe, training__device="cpu")
    found = train(corpus, tmp_path / "gpu", recipe=recipe, training__precision=precision)
    assert found.valid_loss == pytest.approx(expected.valid_loss, abs=0.1)
    assert overnight.load(found.run).generate("The", max_tokens=50, temperature=0)


@cuda_only
def test_compiled_training_matches_eager_and_resumes(corpus, tmp_path):
    eager = train(corpus, tmp_path / "eager", training__precision="bf16")
    compiled = train(corpus, tmp_path / "compiled", training__precision="bf16", training__compile=True)
    assert compiled.valid_loss == pytest.approx(eager.valid_loss, abs=0.1)
    assert overnight.resume(compiled.run, steps=90, procs=1).valid_loss < compiled.valid_loss


@cuda_only
@pytest.mark.parametrize("recipe", ["portable", "classic"])
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_a_step_never_waits_for_the_device(corpus, tmp_path, around_steps, recipe, precision):
    def strict(step, *_):
        torch.cuda.set_sync_debug_mode("error")
        try:
            return step()
        finally:
            torch.cuda.set_sync_debug_mode("default")

    with around_steps(strict):
        assert train(corpus, tmp_path / "run", recipe=recipe, training__precision=precision).steps == 30


@cuda_only
@pytest.mark.parametrize("compiled", [False, True])
def test_packed_conversations_train_on_the_gpu_as_on_the_cpu(trained_run, tmp_path, compiled):
    def losses(name, **training):
        settings, reporter = {"training": training}, Recorder()
        run = overnight.train(
            faq, base=trained_run, steps=5, out=tmp_path / name, procs=1, settings=settings, reporter=reporter
        ).run
        assert not any("torch.compile" in each for each in reporter.warnings)
        return [row["loss"] for row in metrics(run)]

    faq = write_faq(tmp_path / "faq.csv")
    assert losses("gpu", compile=compiled) == pytest.approx(
        losses("cpu", device="cpu", precision="fp32"), abs=0.1
    )


def test_the_doctor_finds_nothing_wrong():
    assert [check for check in overnight.doctor(quick=True).checks if not check.ok] == []


@cuda_only
def test_a_second_run_finds_as_much_memory_as_the_first():
    device = Device.find()
    before = device.memory
    torch.empty(before // 2, dtype=torch.uint8, device=device.where)
    assert device.memory > 0.9 * before
