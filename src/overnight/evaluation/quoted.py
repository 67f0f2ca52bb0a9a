"""Others have published these scores for GPT-2 small (124M) on the whole of each task."""

GPT2_SMALL: dict[tuple[str, str], float] = {
    # From llm.c's dev/data/hellaswag.py, which gives its own figures and lm-eval's.
    ("hellaswag", "acc"): 0.2859,
    ("hellaswag", "acc_token_norm"): 0.2955,
    ("hellaswag", "harness_acc"): 0.2892,
    ("hellaswag", "harness_acc_norm"): 0.3114,
    # From reports of lm-eval's results.
    ("arc-easy", "acc"): 0.4381,
    ("arc-challenge", "acc_norm"): 0.2270,
    ("piqa", "acc"): 0.6289,
    ("piqa", "acc_norm"): 0.6251,
    ("lambada", "acc"): 0.3256,
    ("lambada", "perplexity"): 40.06,
}
