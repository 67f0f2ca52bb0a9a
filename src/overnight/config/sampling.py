"""The options of generation."""

import math
from dataclasses import dataclass

from overnight.config.options import option
from overnight.errors import OvernightError


@dataclass(frozen=True)
class Sampling:
    max_tokens: int = option("--max-tokens N", "The most tokens to generate.", 200)
    temperature: float = option("--temperature T", "0 is greedy; higher is more random.", 0.8)
    top_k: int | None = option("--top-k K", "Sample from the K likeliest tokens.")
    top_p: float = option("--top-p P", "Nucleus sampling: the likeliest tokens that add up to P.", 0.95)
    seed: int | None = option("--seed N", "Makes the sample repeatable.")

    def __post_init__(self) -> None:
        for flag, valid, rule in [
            ("--max-tokens", self.max_tokens >= 0, "0 or more"),
            ("--temperature", 0 <= self.temperature < math.inf, "0 (greedy) or more"),
            ("--top-k", self.top_k is None or self.top_k >= 1, "1 or more"),
            ("--top-p", 0 < self.top_p <= 1, "above 0 and at most 1"),
            ("--seed", self.seed is None or 0 <= self.seed < 2**63, "from 0 to 2^63 - 1"),
        ]:
            if not valid:
                raise OvernightError(f"{flag} is out of range.", f"It must be {rule}.")
