"""How long a run's work takes, estimated from the machine's rate of matrix products and its pace at the rest."""

import dataclasses
import math
from dataclasses import dataclass

from overnight.config import ModelConfig, Settings
from overnight.data.layout import merge_sample_bytes
from overnight.planning import constants
from overnight.planning.constants import DEVICE_KINDS
from overnight.planning.hardware import Gpu, Hardware, recognise_gpu


@dataclass(frozen=True)
class Workload:
    """A model, and what else the cost of training it depends on."""

    model: ModelConfig
    uses_muon: bool
    softmax_samples: int = 0
    activation_checkpointing: bool = False
    trained_parameters: int | None = None
    """The weights that get gradients, where they are not the model's own count: adapters, or a base's."""
    trained_layers: int | None = None
    shares_prompts: bool = False

    @property
    def trained_share(self) -> float:
        """The backward pass stops below the blocks that train."""
        return (self.trained_layers or self.model.layers) / self.model.layers

    @property
    def matrix_parameters(self) -> int:
        return self.model.matrix_parameters(self.softmax_samples)

    @property
    def logits(self) -> int:
        return min(self.softmax_samples or self.model.vocab_size, self.model.vocab_size)

    @property
    def block_passes(self) -> float:
        """Checkpointing repeats the blocks' forward pass, which is a third of their work."""
        return (1 + self.trained_share * (2 + self.activation_checkpointing)) / 3

    @property
    def flops_per_token(self) -> float:
        """Count what is computed, which MFU does not: recomputation is included."""
        head = 6 * self.logits * self.model.width
        return head + self.block_passes * (self.model.flops_per_token(self.softmax_samples) - head)


@dataclass(frozen=True)
class Machine:
    """The machine that a run is planned for. Only a time budget may look at its speed."""

    kind: str = "cpu"
    matrix_rate: float | None = None
    """The FLOP/s of all the machine's devices together."""
    pace: float = 1.0
    """How long a CPU takes over all but matrix products, against the one that the constants were fitted on."""
    world_size: int = 1
    hardware: Hardware | None = None
    """Where the hardware is known, the model is chosen among those that fit its memory."""

    def step_seconds(self, workload: Workload, batch_tokens: int) -> float:
        kind, model = DEVICE_KINDS[self.kind], workload.model
        flops, rest = batch_tokens * workload.flops_per_token, model.layers * kind.seconds_per_layer
        if self.kind == "cpu":
            if workload.uses_muon:
                flops += 14 * model.width * model.block_matrix_parameters  # Newton-Schulz.
            # A sampled softmax moves about a third as much memory as a layer.
            layers = workload.block_passes * model.layers + (1 / 3 if workload.softmax_samples else 0)
            per_token = layers * model.width * constants.SECONDS_PER_ACTIVATION
            per_token += workload.logits * constants.SECONDS_PER_LOGIT
            # A sampled run without sparse gradients is long, and its batches dwarf the tables.
            sparse = workload.softmax_samples and self.world_size == 1
            updated = workload.matrix_parameters if sparse else model.parameters
            rest += batch_tokens / self.world_size * per_token
            rest += workload.trained_share * updated * constants.SECONDS_PER_UPDATED_WEIGHT
        share = kind.share_of_rate * model.width / (model.width + kind.half_width)
        computing = flops / (share * (self.matrix_rate or kind.typical_rate)) + self.pace * rest
        if self.kind == "cpu" and workload.shares_prompts:
            computing *= constants.ASSISTANT_SHARE_OF_CPU_TIME
        return computing + self.exchange_seconds(workload)

    def exchange_seconds(self, workload: Workload) -> float:
        """Return the time in which GPUs sum their gradients and gather Muon's updates. None is counted as hidden."""
        hardware = self.hardware
        if hardware is None or hardware.kind != "cuda":
            return 0.0
        gpu, trained = recognise_gpu(hardware.name), workload.trained_parameters or workload.model.parameters
        rate = constants.NVLINK_BYTES_PER_SECOND if gpu and gpu.nvlink else constants.PCIE_BYTES_PER_SECOND
        # A ring all-reduce passes each value twice, and an all-gather once.
        values = 2 * trained + workload.uses_muon * min(trained, workload.model.block_matrix_parameters)
        return values * (2 if hardware.precision == "bf16" else 4) * (1 - 1 / hardware.world_size) / rate

    def pace_for(self, workload: Workload, batch_tokens: int, seconds: float) -> float:
        """Return the pace at which such a step takes that long. A disturbed matrix rate must not erase it."""
        products, whole = (
            dataclasses.replace(self, pace=pace).step_seconds(workload, batch_tokens) for pace in (0, 1)
        )
        return max(seconds - products, seconds / 5) / (whole - products)

    def scoring_seconds(self, model: ModelConfig, tokens: int) -> float:
        plain, tokens = Workload(model, uses_muon=False), max(1, tokens)
        training = self.step_seconds(plain, 2 * tokens) - self.step_seconds(plain, tokens)
        return constants.COST_OF_SCORING * training

    def generating_seconds(self, parameters: int, tokens: int) -> float:
        """Return the time to load a model, and to read and write so many tokens in full batches on one device."""
        rate = (self.matrix_rate or DEVICE_KINDS[self.kind].typical_rate) / self.world_size
        computing = 2 * parameters * tokens / (constants.GENERATING_SHARE_OF_RATE * rate)
        if math.isinf(rate):
            return 0.0
        loading = parameters / constants.LOADED_PARAMETERS_PER_SECOND
        return loading + computing + tokens * constants.SECONDS_PER_GENERATED_TOKEN

    def bigram_seconds(self, model: ModelConfig, tokens: int) -> float:
        if not tokens:
            return 0.0
        pairs = constants.DISTINCT_BIGRAMS(tokens) * constants.DISTINCT_BIGRAMS_BY_VOCABULARY(
            model.vocab_size
        )
        fitting = min(tokens, pairs) * constants.SECONDS_PER_BIGRAM
        return self.pace * model.width * (fitting + model.vocab_size * constants.SECONDS_PER_TABLE_ENTRY)

    def starting_seconds(self, text_bytes: float = 0, learned_tokens: int = 0) -> float:
        """Return the time to load, and to prepare that much text. A GPU's host has many cores."""
        if self.kind == "cuda":
            return text_bytes / constants.GPU_HOST_ENCODED_BYTES_PER_SECOND
        seconds = constants.LOADING_SECONDS
        if learned_tokens:
            sample = min(text_bytes, merge_sample_bytes(learned_tokens))
            seconds += learned_tokens / constants.MERGES_PER_SECOND
            seconds += sample / constants.MERGE_SAMPLE_BYTES_PER_SECOND
        encoding = (min(text_bytes, 100e6) + text_bytes) / constants.ENCODED_BYTES_PER_SECOND
        return self.pace * (seconds + encoding)

    def repays_compiling(self, training_seconds: float) -> bool:
        return training_seconds > DEVICE_KINDS[self.kind].compile_after_seconds

    @property
    def compile_seconds(self) -> float:
        return DEVICE_KINDS[self.kind].compile_seconds


FASTEST = Machine("cuda", float("inf"))
"""The machine for checks that come before the real one is known, and must refuse only what none could do."""


# ---- Machines that are not at hand to be measured: GPUs by name, and a speed that is given ----

# The model with which the stated MFUs were reached.
_GPT2_SMALL = ModelConfig.of(
    Settings(), 32_768, layers=12, width=768, heads=12, kv_heads=12, ffn_width=2048, context=1024
)


def _seconds_per_flop(workload: Workload, batch_tokens: int) -> float:
    return Machine("cuda").step_seconds(workload, batch_tokens) / (batch_tokens * workload.flops_per_token)


_GPT2_SECONDS_PER_FLOP = _seconds_per_flop(Workload(_GPT2_SMALL, uses_muon=False), 98_304)


@dataclass(frozen=True)
class _AtStatedMfu(Machine):
    """A machine whose `matrix_rate` is the rate of a whole run. A narrower model than GPT-2 small falls short of it."""

    matrix_rate: float = dataclasses.field(kw_only=True)

    def step_seconds(self, workload: Workload, batch_tokens: int) -> float:
        slowness = max(1, _seconds_per_flop(workload, batch_tokens) / _GPT2_SECONDS_PER_FLOP)
        computing = slowness * batch_tokens * workload.flops_per_token / self.matrix_rate
        return constants.SHARE_OF_TIME_IN_STEPS * computing + self.exchange_seconds(workload)


@dataclass(frozen=True)
class _AtGivenSpeed(Machine):
    """The speed is that of a whole run, so nothing is added to it."""

    tokens_per_second: float = 1.0

    def step_seconds(self, workload: Workload, batch_tokens: int) -> float:
        return constants.SHARE_OF_TIME_IN_STEPS * batch_tokens / self.tokens_per_second

    @property
    def compile_seconds(self) -> float:
        return 0.0


def machine_with(gpu: Gpu, count: int) -> Machine:
    if gpu.kind != "cuda":
        return Machine(gpu.kind, gpu.teraflops * 1e12, hardware=gpu.hardware(count))
    return _AtStatedMfu(
        "cuda", matrix_rate=count * gpu.mfu * gpu.teraflops * 1e12, hardware=gpu.hardware(count)
    )


def machine_at(tokens_per_second: float, hardware: Hardware | None) -> Machine:
    return _AtGivenSpeed("cuda", hardware=hardware, tokens_per_second=tokens_per_second)
