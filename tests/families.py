"""A tiny model of each family that goes into GGUF, with a tokenizer and a template like the real ones."""

import json

import tokenizers
from pretrained_support import tiny_model
from support import stories
from tokenizers import AddedToken, decoders, normalizers, pre_tokenizers, processors

from overnight.data.tokenizer.splits import LLAMA3_SPLIT, QWEN2_SPLIT

AWKWARD = (
    "Café naïve señor Ærø, déjà vu. 孫悟空は東京へ行った。한국어 Привет, мир! 🦊👩‍👩‍👧 🇫🇷\n"
    "1 12 123 1234 12345678 3.14159 ٣٤٥ ½ x²; I'LL say it's   THEY'RE\tdone...\n\n  def f(x):\n    return x  \n end"
)
_TURNS = (
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\\n' + CONTENT + '<|im_end|>\\n' }}{% endfor %}"
)
_ASKING = "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
_CHATML = _TURNS.replace("CONTENT", "m.content") + _ASKING
_TEMPLATES = {
    "qwen2": "{% if messages[0].role != 'system' %}{{ '<|im_start|>system\\nHelp.<|im_end|>\\n' }}{% endif %}"
    + _CHATML,
    # The last answer has a thought, and earlier ones lose theirs.
    "qwen3": _TURNS.replace(
        "CONTENT",
        "('<think>\\n\\n</think>\\n\\n' if loop.last and m.role == 'assistant' else '')"
        " + m.content.split('</think>')[-1]",
    )
    + _ASKING
    + "{% if add_generation_prompt and enable_thinking is false %}{{ '<think>\\n\\n</think>\\n\\n' }}{% endif %}",
    # A word in the system prompt changes every turn.
    "smollm3": "{% set quiet = messages[0].role == 'system' and '/no_think' in messages[0].content %}"
    + _TURNS.replace("CONTENT", "('<think></think>' if quiet and m.role == 'assistant' else '') + m.content")
    + _ASKING
    + "{% if quiet and add_generation_prompt %}<think></think>{% endif %}",
    "llama": "{{ bos_token }}{% for m in messages %}"
    "{{ '<|start_header_id|>' + m.role + '<|end_header_id|>\\n\\n' + m.content | trim + '<|eot_id|>' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|start_header_id|>assistant<|end_header_id|>\\n\\n' }}{% endif %}",
    # The system prompt goes into the first question.
    "gemma3_text": "{{ bos_token }}"
    "{% set system = messages[0].content + '\\n\\n' if messages[0].role == 'system' else '' %}"
    "{% for m in messages if m.role != 'system' %}"
    "{{ '<start_of_turn>' + m.role.replace('assistant', 'model') + '\\n' }}"
    "{{ (system if loop.first else '') + m.content | trim + '<end_of_turn>\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<start_of_turn>model\\n' }}{% endif %}",
}
_IM = ["<|im_start|>", "<|im_end|>"]
# The start token if there is one, the end of a text, and the other special tokens, of which the last ends a turn.
_SPECIAL = {
    "qwen2": (None, "<|endoftext|>", _IM),
    "qwen3": (None, "<|endoftext|>", _IM),
    "smollm3": (None, "<|end_of_text|>", _IM),
    "llama": (
        "<|begin_of_text|>",
        "<|end_of_text|>",
        ["<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"],
    ),
    "gemma3_text": ("<bos>", "<eos>", ["<start_of_turn>", "<end_of_turn>"]),
}
_LLAMA3_ROPE = {
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
_SHAPES = {
    "qwen2": {},
    "qwen3": {"head_dim": 32},
    "smollm3": {"num_hidden_layers": 4},
    "llama": {
        "rope_parameters": {"rope_type": "llama3", "rope_theta": 500.0, **_LLAMA3_ROPE},
        "tie_word_embeddings": True,
    },
    "gemma3_text": {
        "num_hidden_layers": 6,
        "head_dim": 32,
        "sliding_window": 16,
        "query_pre_attn_scalar": 20,
        "rope_scaling": {"rope_type": "linear", "factor": 8.0},
    },
}
FAMILIES = list(_SHAPES)
_ROWS = 640  # More than the tokens, as in Qwen and Gemma.


def family_model(family, **changes):
    sizes = {"vocab_size": _ROWS, "hidden_size": 64, "intermediate_size": 64, "max_position_embeddings": 256}
    return tiny_model(family, **json.loads(json.dumps(sizes | _SHAPES[family] | changes)))


def write_family(family, folder, model=None, instruct=True):
    """Unless it is `instruct`, it has the template but stops only at the end of a text, as Qwen's bases do."""
    (model or family_model(family)).save_pretrained(folder)
    start, end, others = _SPECIAL[family]
    backend = _sentencepiece() if family == "gemma3_text" else _byte_level(family)
    backend.add_special_tokens([*filter(None, [start]), end, *others])
    backend.add_tokens(
        [AddedToken(each, normalized=False) for each in ("<think>", "</think>", "<tool call é>")]
    )
    if start:
        special = [(start, backend.token_to_id(start))]
        backend.post_processor = processors.TemplateProcessing(f"{start} $A", special_tokens=special)
    backend.save(str(folder / "tokenizer.json"))
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": start, "eos_token": end}
    (folder / "tokenizer_config.json").write_text(json.dumps(config | {"chat_template": _TEMPLATES[family]}))
    ends = [backend.token_to_id(each) for each in [end, others[-1]][: 1 + instruct]]
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": ends}))
    return folder


def _learned(backend, texts, **options):
    trainer = tokenizers.trainers.BpeTrainer(show_progress=False, **options)
    backend.train_from_iterator([*stories(20), *texts * 20, *["system user assistant model"] * 30], trainer)
    layout = json.loads(backend.to_str())["model"]
    return layout["vocab"], list(map(tuple, layout["merges"]))


def _byte_level(family):
    is_qwen, backend = family.startswith("qwen"), tokenizers.Tokenizer(tokenizers.models.BPE())
    # Numbers are merged in any case, so that the wrong split would give other ids.
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    vocabulary, merges = _learned(
        backend, [AWKWARD], vocab_size=600, initial_alphabet=pre_tokenizers.ByteLevel.alphabet()
    )
    vocabulary["Ġunmerged"] = len(vocabulary)  # Llama 3 takes such a word whole.
    backend.model = tokenizers.models.BPE(vocabulary, merges, ignore_merges=not is_qwen)
    split = pre_tokenizers.Split(tokenizers.Regex(QWEN2_SPLIT if is_qwen else LLAMA3_SPLIT), "isolated")
    backend.pre_tokenizer = pre_tokenizers.Sequence(
        [split, pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)]
    )
    backend.normalizer, backend.decoder = normalizers.NFC() if is_qwen else None, decoders.ByteLevel()
    return backend


def _sentencepiece():
    backend = tokenizers.Tokenizer(tokenizers.models.BPE())
    backend.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
    )
    learned, merges = _learned(backend, [AWKWARD[:40], "12 123 THEY'RE"], vocab_size=300)
    runs = ["\n", "\n\n", "▁▁", "▁▁▁"]
    tokens = ["<unk>", *(f"<0x{byte:02X}>" for byte in range(256)), *runs, *learned]
    merges = [("▁▁", "▁"), ("▁", "▁▁"), ("\n", "\n"), ("▁", "▁"), *merges]
    vocabulary = {token: number for number, token in enumerate(tokens)}
    backend = tokenizers.Tokenizer(
        tokenizers.models.BPE(vocabulary, merges, unk_token="<unk>", byte_fallback=True)
    )
    backend.normalizer = normalizers.Replace(" ", "▁")
    backend.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_previous")
    backend.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    )
    backend.add_special_tokens(["<unk>"])
    backend.add_tokens([AddedToken(run, normalized=False) for run in runs])
    return backend
