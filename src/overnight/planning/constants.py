"""The numbers behind the automatic choices and the estimates, each under its source.

measured  Timed with this trainer.
fitted    Adjusted to runs of this trainer, unless others are named.
quoted    Taken from a paper or another project, and not checked with this trainer.
guessed   Backed by no measurement.

"Refit" gives the options of an `overnight sweep TEXT --seeds 3 --out DIR` that finds a group's best values again,
as rows of its CSV file: the rule is then drawn through those. "Check" names the command that tests a group:
`races NAME` stands for `python benchmarks/races.py NAME`. The GPUs' own figures are in `hardware.py`.
"""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class PowerLaw:
    """A quantity that is `value` where x is `at`, and scales as x to the `exponent`."""

    value: float
    at: float
    exponent: float

    def __call__(self, x: float) -> float:
        return self.value * (x / self.at) ** self.exponent

    def clamped(self, x: float) -> float:
        """Follow the law from `at` upwards, and keep its value there for anything smaller."""
        return self(max(self.at, x))


@dataclass(frozen=True)
class DeviceKind:
    share_of_rate: float
    """The share of the matrix rate that a very wide model reaches."""
    half_width: int
    """The width that reaches half of that."""
    seconds_per_layer: float
    """What launching the kernels costs, whatever the batch."""
    typical_rate: float
    compile_seconds: float
    compile_after_seconds: float
    """The training time from which compiling is repaid."""
    max_micro_batch_tokens: int
    """A larger micro-batch gains nothing: on a CPU it falls out of the caches."""


# ---- Model size ----

# Quoted: the compute-optimal tokens per parameter of nanochat (Muon) and of Hoffmann et al. 2022 (AdamW).
MUON_TOKENS_PER_WEIGHT = 10.5
CHINCHILLA = 20
# Quoted: Muennighoff et al. 2023. All repeats together are worth 15 fresh epochs, and the first 4 nearly as
# much as fresh text.
WORTH_OF_REPEATS = 15
EPOCHS_AS_GOOD_AS_FRESH = 4
ENOUGH_EPOCHS = 60  # By their law, this many bring 98% of all that repeats can.
# Quoted: it follows from loss exponents near 0.3 (Hoffmann et al. 2022). A model that gets e^x times its best
# tokens per weight needs e^(0.075 x^2) times the compute for the same loss.
COST_OF_MISFIT = 0.075
# Fitted to CPU runs of 20 s to 5 min on Wikipedia. Check: `races neighbours-30s`, `races neighbours-2m`.
# Refit: --vary time=30s,2m,5m --vary model.width=64,96,128,192,256
SMALL_MODEL_WEIGHTS, SMALL_MODEL_EXPONENT = 3e7, 0.27  # Below this size, models want fewer tokens per weight.
BIGRAM_TOKENS_FACTOR = PowerLaw(2.4, at=1, exponent=0.5)  # Of counted tokens per trained one.
BIGRAM_TOKENS_FACTOR_RANGE = (2, 5)
# Fitted to the same runs at width 128, and drawn from there to GPT-2 small's proportions. No check.
# Refit: --time 2m --set model.width=128 --vary data.vocab_size=2048,4096,8192 --vary model.context=64,128,256
VOCABULARY = PowerLaw(4096, at=128, exponent=1.16)  # Of the width.
CONTEXT = PowerLaw(110, at=128, exponent=1.15)  # Of the width.
# Quoted: GPT-2's context, which published scores assume. A model this wide gets it, and any after an hour on a GPU.
LONG_CONTEXT, LONG_CONTEXT_WIDTH, LONG_CONTEXT_GPU_SECONDS = 1024, 448, 3600
LONG_CONTEXT_TEXT_BYTES = 10e6  # Guessed: less text is used up in minutes.
TEXT_BYTES_PER_VOCABULARY_TOKEN = 700
# Fitted to English: 3 bytes per token with 2,048 tokens, and 4.4 with 32,768. No check.
BYTES_PER_TOKEN_SLOPE, BYTES_PER_TOKEN_OFFSET = 0.35, -0.85  # Against log2 of the vocabulary.

# ---- Batch size, in tokens, from the run's tokens ----

# Fitted to CPU runs of 20 s to 5 min on Wikipedia. Check: `races neighbours-30s`, `races neighbours-2m`.
# Refit: --vary time=30s,2m,5m --vary training.batch_tokens=1024,2048,4096,8192
BATCH_FLOOR = 1024  # It keeps a CPU busy.
SMALL_RUN_BATCH = PowerLaw(1 / 25, at=1, exponent=0.75)
ADAMW_BATCH_SHARE = 1 / 4
# Quoted: nanochat.
LARGE_RUN_BATCH = PowerLaw(2**19, at=1.32e9, exponent=0.383)

# ---- Learning rates and regularisation ----

# Fitted to CPU runs of 20 s to 5 min on Wikipedia. Check: `races neighbours-30s`, `races neighbours-2m`.
# Check: `python benchmarks/token_race.py large --vary training.learning_rate=0.01,0.02,0.04`.
# Refit: --vary tokens=1M,4M,16M --vary model.width=128,256 --vary training.learning_rate=0.005,0.01,0.02,0.04
MUON_LR = PowerLaw(0.02, at=2048, exponent=0.5)  # Of the batch.
MUON_LR_BY_TOKENS = PowerLaw(1, at=2.5e6, exponent=-0.35)
MUON_LR_BY_WIDTH = PowerLaw(1, at=128, exponent=-0.25)
MAX_MUON_LR = 0.035  # At width 128.
MUON_EMBEDDING_LR_RATIO = PowerLaw(9, at=128, exponent=0.25)  # Of the width.
MUON_HEAD_LR_RATIO = 0.3
RESIDUAL_LR_RATIO = 0.15  # Check: `token_race.py large --vary training.residual_lr_ratio=0.15,0.4,1`.
# That ratio and soft tying have been tried on runs up to this long. A longer one follows nanochat, which has neither.
SHORT_RUN_TOKENS = 13e6  # Check: `python benchmarks/gpu.py --part recipe`.
MUON_WEIGHT_DECAY = (0.05, 4)  # The usual one, and a bound on lr * weight_decay * steps.
NORMUON_WEIGHT_DECAY = (0.1, 14)  # It fades to zero. The bound is quoted: nanochat's at GPT-2 small's size.
BIGRAM_BLOCK_LR_SCALE = 0.55
BIGRAM_EMBEDDING_LR_SCALE = (0.1, 0.1)  # Intercept, and slope in trained tokens per counted one.
BIGRAM_HEAD_LR_SCALE = (0.1, 0.33)
# Quoted: nanochat, and for the z-loss PaLM (Chowdhery et al. 2022). No run on a CPU is long enough to need them.
WARMUP_STEPS, MAX_WARMUP_SHARE = 40, 1 / 60
MOMENTUM_WARMUP_STEPS = 400
HEAD_WEIGHT_DECAY = 0.01
Z_LOSS = 1e-4
# Fitted at small widths, and drawn from there to the usual rate at GPT-2 small's. Check: `races recipes-wiki`.
# Refit: --recipe classic --tokens 4M --vary model.width=64,128,256 --vary training.learning_rate=1e-3,3e-3,1e-2
ADAMW_LR = PowerLaw(0.005, at=128, exponent=-0.7)  # Of the width.
# Quoted: GPT-3 (Brown et al. 2020).
ADAMW_WEIGHT_DECAY = 0.1
# Guessed: what an embedding that starts at std 0.8 gets in a short run under Muon. No check.
ADAMW_LARGE_EMBEDDING_LR = 0.18
# Guessed: about a tenth of a model's pretraining rate. Check: `python benchmarks/continuing.py`.
FINE_TUNING_LR = PowerLaw(2e-4, at=576, exponent=-1.15)  # Of the width.
MAX_FINE_TUNING_LR, LORA_LR_SCALE, FINE_TUNING_WEIGHT_DECAY = 1e-3, 5, 0.01
# Guessed, so that 100 steps of a 7B model get TRL's rate of 1e-6. Check: `python benchmarks/preferences.py rates`.
DPO_LR_SHARE, MAX_DPO_LR_SHARE = (
    PowerLaw(0.05, at=100, exponent=-0.5),
    0.1,
)  # Of fine-tuning's rate, by the steps.
# Quoted: Rafailov et al. 2023, and TRL's default.
DPO_BETA = 0.1
# Quoted: Liu et al. 2025, "Muon is Scalable for LLM Training". Muon's own update has RMS 1 / sqrt(width).
ADAMW_UPDATE_RMS = 0.2

# ---- Repeated text ----

# Fitted to 2 to 16 epochs of Shakespeare and Wikipedia, 100 kB to 1 MB. Check: `python benchmarks/doubling.py TEXT`.
# Refit: --vary epochs=4,16 --vary training.embedding_weight_decay=0.03,0.1,0.3,1 --vary training.dropout=0,0.1,0.2
# A table's decay per epoch is its learning rate, times its weight decay, times the steps of an epoch.
EMBEDDING_DECAY_PER_EPOCH = PowerLaw(4, at=15, exponent=0.6)  # Of the epochs after the first.
EMBEDDING_DECAY_BY_TEXT = PowerLaw(1, at=380e3, exponent=-0.15)  # Of the text's tokens.
HEAD_DECAY_SHARE = 0.075  # Of the embedding's decay per epoch.
MAX_DECAY_PER_STEP = 0.25
BLOCK_DECAY_BY_EPOCHS = PowerLaw(10, at=16, exponent=math.log(10, 16))  # It is 1 at one epoch.
DROPOUT_PER_DOUBLING, MAX_DROPOUT = 0.05, 0.3
# Guessed: 1 MB of Shakespeare has scored best with 512 or 1,024 tokens, in runs that differed in other ways too.
REPEATED_BYTES_PER_VOCABULARY_TOKEN, EPOCHS_FOR_FEWER_TOKENS = 1000, 8
# Fitted to 8 to 128 epochs of Shakespeare and Wikipedia, 30 and 100 kB, and drawn on from there. The same check.
# Refit: --vary epochs=16,64 --vary training.bpe_dropout=0,0.1,0.2,0.3 --vary training.dropout=0,0.1,0.2
EPOCHS_FOR_BPE_DROPOUT = PowerLaw(5, at=47e3, exponent=0.55)  # Of the text's tokens.
BPE_DROPOUT_PER_DOUBLING = 0.07
DROPOUT_REPLACED = 0.07  # BPE dropout stands in for up to this much of the usual kind.
# Measured: one model of 100 kB is worse after 64 epochs than after 16. Guessed: the rise to `ENOUGH_EPOCHS` at 1 MB.
ENOUGH_EPOCHS_OF_SHORT_TEXT = PowerLaw(36, at=100e3, exponent=0.23)  # Of the text's bytes.
# Measured: at 32 epochs of 100 kB, two members already beat one model. Guessed: the rise to `ENOUGH_EPOCHS` at 1 MB.
FIRST_ENSEMBLE_EPOCHS = PowerLaw(26, at=100e3, exponent=0.37)  # Of the text's bytes.
# Guessed, and tried on 30 to 300 kB. Check: `python benchmarks/doubling.py TEXT --epochs 32 64 128 256`.
MOST_MEMBERS, MEMBERS_SHARE, STUDENT_DECAY_SHARE = 4, 0.5, 0.15
EPOCHS_PER_MEMBER = 30  # Of the whole run, so a member reads the text 15 times.
MOST_ENSEMBLE_BYTES = 2e6
# Fitted for recipes whose embedding is not normalised, and so takes no decay. Check: `races recipes-books`.
DROPOUT_ALONE_PER_DOUBLING, EPOCHS_FOR_DROPOUT_ALONE = 0.08, 50
# Guessed. Check: `python benchmarks/doubling.py TEXT --from BASE`, `python benchmarks/chat.py faq --epochs 32`.
FINE_TUNING_EPOCHS_AT_FULL_RATE = 2
# Of an FAQ's tokens, and no more than this.
EPOCHS_TO_RECITE = PowerLaw(16, at=10e3, exponent=-0.5)
# Fitted to SmolLM2-135M-Instruct on 40 rows, so that any number of epochs ends at the training loss of two.
# Guessed: the rise to 1 with the text's tokens. Check: `python benchmarks/doubling.py DATA --from BASE`.
DISTANCE_IN_SMALL_STEPS = PowerLaw(1 / 3, at=4e3, exponent=0.25)

# ---- Bigram initialisation and the sampled softmax ----

# Fitted to CPU runs of 20 s to 5 min on Wikipedia. Check: `races recipes-wiki`, `races neighbours-30s`.
MAX_TRAINED_PER_COUNTED_TOKEN = 2  # A longer run learns the bigrams by itself. Check: `races techniques-20m`.
BIGRAM_SHARE_OF_TIME = 0.45  # For fitting and the final score together: both grow with the vocabulary.
COUNTED_TOKENS_PER_VOCABULARY_TOKEN = 1000
MIN_BIGRAM_VOCABULARY = 1024
MIN_SOFTMAX_SAMPLES = 512

# ---- The interval of a scaling law ----

# Guessed. Check: `python benchmarks/scaling.py`.
LAW_PRIOR_ERROR, LAW_PRIOR_RUNS = (
    0.005,
    3,
)  # The relative noise of a score, and how many runs that belief is worth.
LAW_DRIFT_PER_DOUBLING = 0.005  # What the law's own form may be off by, beyond the largest run.

# ---- Expected quality ----

# Quoted: nanochat (92d63d4) on FineWeb-Edu, by FLOPs. Its rows start at document starts, which flatters them.
NANOCHAT_BITS_PER_BYTE = {1e18: 0.897, 2e18: 0.862, 5e18: 0.829, 1e19: 0.800}
# Quoted: the FLOPs and bits per character of GPT-2 small's shape, trained with AdamW on 3.64B tokens of FineWeb-Edu.
# Its HellaSwag was 29.45%, and GPT-2 small's is 29.55%.
GPT2_SMALL_RUN = (2.8e18, 0.956)
# Guessed. No check.
WIDENING_PER_DOUBLING = 0.015  # Of each end of the range, beyond those runs.
OTHER_WEB_TEXT_FACTOR = 1.2

# ---- When to fine-tune ----

# Extrapolated from runs on up to 2.4 MB. Check: `python benchmarks/fine_tune_or_not.py`.
MIN_FINE_TUNING_TOKENS = 4096  # The shortest fine-tuning that was measured.

# ---- Speed ----

DEVICE_KINDS = {
    # Measured on two cores. Check: `races budgets-wiki`, `races budgets-python`.
    "cpu": DeviceKind(0.9, 10, 0.003, 3e11, 60, 20 * 60, 4096),
    # Fitted to others' published runs; the seconds of compiling are guessed. Check: `benchmarks/gpu.py`.
    "cuda": DeviceKind(0.72, 200, 0.001, 2e14, 20, 60, 65536),
    # Guessed. No check.
    "mps": DeviceKind(0.55, 200, 0.003, 4e12, 0, math.inf, 16384),
}
# Measured on two CPU cores, at a pace of 1. Check: `races budgets-wiki`, `races budgets-python`.
SECONDS_PER_ACTIVATION = 7.5e-8  # For each token, layer and channel.
SECONDS_PER_LOGIT = 3.3e-9
SECONDS_PER_UPDATED_WEIGHT = 1.7e-9
SECONDS_PER_BIGRAM = 1.3e-8  # For each distinct pair of tokens and channel.
SECONDS_PER_TABLE_ENTRY = 4e-7
DISTINCT_BIGRAMS = PowerLaw(2.4e6, at=16e6, exponent=0.7)  # Of the counted tokens.
DISTINCT_BIGRAMS_BY_VOCABULARY = PowerLaw(1, at=16_384, exponent=0.46)
LOADING_SECONDS, SHUTDOWN_SECONDS = 4.5, 2
MERGES_PER_SECOND, MERGE_SAMPLE_BYTES_PER_SECOND, ENCODED_BYTES_PER_SECOND = 30e3, 11e6, 60e6
COST_OF_SCORING = 0.4  # Of a token, against training on it with the whole softmax.
SHARE_OF_TIME_IN_STEPS = 0.92
# Guessed. No check.
SAFETY_FACTOR = 1.25  # A time budget sets aside this many times what its last score and save should take.
GPU_HOST_ENCODED_BYTES_PER_SECOND = 100e6
# Guessed: NCCL's bus bandwidth. PCIe's is of a host without peer-to-peer copies. Check: `gpu.py --part ranks`.
NVLINK_BYTES_PER_SECOND, PCIE_BYTES_PER_SECOND = 200e9, 10e9
# Guessed, cautiously, for a rented machine. No check.
BOOT_SECONDS, SET_UP_SECONDS, COPYING_SECONDS = 600, 900, 300
DOWNLOAD_BYTES_PER_SECOND, LAPTOP_BYTES_PER_SECOND = 60e6, 3e6
USUAL_STORAGE_PRICE, USUAL_TRAFFIC_PRICE = 0.2, 0.004  # Dollars per GB and month, and per GB.

# ---- Memory ----

# Guessed. No check.
USABLE_MEMORY_SHARE = 0.85  # The rest is for fragmentation, and for the estimate's own error.
CUDA_WORKSPACE_BYTES = 200e6  # cuBLAS's work space and handles, and kernels that load on first use.

# ---- Conversations ----

# Guessed. No check.
CONVERSATIONS_THAT_FIT, CHAT_CONTEXT_RANGE = 0.98, (256, 4096)
USUAL_CHAT_CONTEXT = 1024  # Our GPT is taken further only if most conversations need that.
MOST_CHAT_SHARE, CHAT_EPOCHS = 0.1, 3  # Of a budget, `--chat` takes this much or what these epochs need.
CHAT_SET_UP_SECONDS, CONVERSATION_BYTES_PER_SECOND = 5, 1e6  # The second is for one core.

# ---- An assistant from documents ----

# Fitted to a few short runs on one handbook with SmolLM2-135M. Check: `benchmarks/assistant.py handbook --text tuning`.
ASSISTANT_SHARE_OF_LAYERS = 0.4
# Of rounds times epochs. A higher rate learns the passages sooner, and forgets more of everything else.
ASSISTANT_LR_SCALE = PowerLaw(1.45, at=7, exponent=-0.6)
# New questions teach more than old ones. So a budget buys as many rounds as it reads once, with these to spare.
REPEATED_ROUNDS = 2
# For each passage, with its share of the declined and general rows. It has ten, but some share a system prompt.
ROWS_PER_ROUND, QUESTION_BYTES = 7.5, 50
TEACHER_TOKENS_PER_PASSAGE = 140  # It reads and writes these in a round, beside the passage itself.
# Fitted to the time of such runs, on two cores.
ASSISTANT_SHARE_OF_CPU_TIME = 0.48  # Of an ordinary step: prompts are shared, and few tokens need logits.
GENERATING_SHARE_OF_RATE, SECONDS_PER_GENERATED_TOKEN, LOADED_PARAMETERS_PER_SECOND = 0.75, 1e-3, 1e8
# Guessed. No check.
MOST_ROUNDS, MOST_ASSISTANT_EPOCHS, QUIZ_QUESTIONS = 12, 3, 50
MOST_WRITING_SHARE = 0.5  # Of a time budget.
ASSISTANT_CONTEXT, FEW_PASSAGES = 512, 20  # Fewer passages get half of that context, and so of the batch.
ASSISTANT_ROWS = PowerLaw(1, at=100e3, exponent=0.5)  # The sequences of a batch, from the tokens of an epoch.
REMOTE_TEACHER_TOKENS_PER_SECOND = 200
USUAL_PASSAGE_BYTES, USUAL_ASKING_TOKENS = 120, 45  # For a plan that has not read the text.
