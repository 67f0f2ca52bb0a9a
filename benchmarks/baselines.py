"""Stock `transformers` models in plain training loops: what the races are run against."""

import math
import time
from collections.abc import Callable

import torch
import torch.nn.functional as F
import transformers

Step = Callable[[torch.Tensor, float], None]


def _loss(model: torch.nn.Module, rows: torch.Tensor) -> torch.Tensor:
    logits = model(input_ids=rows[:, :-1], use_cache=False).logits
    return F.cross_entropy(logits.flatten(0, 1).float(), rows[:, 1:].flatten())


def _stepper(model: torch.nn.Module, optimizers: list[torch.optim.Optimizer], bf16: bool) -> Step:
    groups = [(group, group["lr"]) for optimizer in optimizers for group in optimizer.param_groups]

    def step(rows: torch.Tensor, factor: float) -> None:
        with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
            loss = _loss(model, rows)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        for group, peak in groups:
            group["lr"] = peak * factor
        for optimizer in optimizers:
            optimizer.step()
        model.zero_grad()

    return step


def gpt2(vocab_size: int) -> tuple[torch.nn.Module, Step]:
    """nanoGPT's CPU recipe: 4 layers of width 128, context 64, AdamW, fp32, no dropout."""
    shape = {"n_layer": 4, "n_head": 4, "n_embd": 128, "n_positions": 64, "vocab_size": vocab_size}
    no_dropout = {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}
    # "gelu" is the one fused kernel that nanoGPT uses; the class's default is several slower ones.
    config = transformers.GPT2Config(
        **shape, **no_dropout, activation_function="gelu", bos_token_id=None, eos_token_id=None
    )
    model = transformers.GPT2LMHeadModel(config)
    groups = [
        {"params": [p for p in model.parameters() if p.dim() > 1], "weight_decay": 0.1},
        {"params": [p for p in model.parameters() if p.dim() == 1], "weight_decay": 0.0},
    ]
    return model, _stepper(model, [torch.optim.AdamW(groups, 1e-3, (0.9, 0.99))], bf16=False)


def train_gpt2(train: torch.Tensor, valid: torch.Tensor) -> tuple[float, float]:
    """The seconds of the recipe's 2,000 steps of 12 rows, and its validation loss."""
    torch.manual_seed(0)
    model, step = gpt2(int(train.max()) + 1)
    windows = train.unfold(0, 65, 1)
    started = time.perf_counter()
    for number in range(2000):
        cosine = 0.1 + 0.45 * (1 + math.cos(math.pi * (number - 100) / 1900))
        step(windows[torch.randint(len(windows), (12,))], (number + 1) / 101 if number < 100 else cosine)
    seconds = time.perf_counter() - started
    with torch.no_grad():
        rows = valid.unfold(0, 65, 64)
        return seconds, sum(_loss(model, part).item() * len(part) for part in rows.split(64)) / len(rows)


def qwen3(bf16: bool) -> Step:
    """The wiki race's shape, with torch's Muon on the block matrices and fused AdamW on the rest."""
    config = transformers.Qwen3Config(
        vocab_size=2048,
        num_hidden_layers=2,
        hidden_size=128,
        num_attention_heads=2,
        num_key_value_heads=2,
        head_dim=64,
        intermediate_size=384,
        tie_word_embeddings=False,
    )
    model = transformers.Qwen3ForCausalLM(config)
    matrices = {p for p in model.model.layers.parameters() if p.dim() == 2}
    rest = [p for p in model.parameters() if p not in matrices]
    optimizers = [
        torch.optim.Muon(list(matrices), 0.02, weight_decay=0.05),
        torch.optim.AdamW(rest, 0.008, (0.8, 0.95), fused=True),
    ]
    return _stepper(model, optimizers, bf16)


def seconds_per_step(step: Step, rows: torch.Tensor, steps: int = 60) -> float:
    for _ in range(5):
        step(rows, 0.1)
    started = time.perf_counter()
    for _ in range(steps):
        step(rows, 0.1)
    return (time.perf_counter() - started) / steps
