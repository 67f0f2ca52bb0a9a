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
    min_p: float = option(
        "--min-p P", "Drop the tokens that are less than P times as likely as the likeliest.", 0.0
    )
    repetition_penalty: float = option(
        "--repetition-penalty R", "Above 1, it discourages repeated tokens.", 1.0
    )
    frequency_penalty: float = option(
        "--frequency-penalty F", "Lower a token's logit by F for each use.", 0.0
    )
    presence_penalty: float = option(
        "--presence-penalty F", "Lower a token's logit by F once it is used.", 0.0
    )

    def __post_init__(self) -> None:
        for flag, valid, rule in [
            ("--max-tokens", self.max_tokens >= 0, "0 or more"),
            ("--temperature", 0 <= self.temperature < math.inf, "0 (greedy) or more"),
            ("--top-k", self.top_k is None or self.top_k >= 1, "1 or more"),
            ("--top-p", 0 < self.top_p <= 1, "above 0 and at most 1"),
            ("--seed", self.seed is None or 0 <= self.seed < 2**63, "from 0 to 2^63 - 1"),
            ("--min-p", 0 <= self.min_p <= 1, "from 0 to 1"),
            ("--repetition-penalty", 0.1 <= self.repetition_penalty <= 10, "from 0.1 to 10, where 1 is none"),
            ("--frequency-penalty", -2 <= self.frequency_penalty <= 2, "from -2 to 2"),
            ("--presence-penalty", -2 <= self.presence_penalty <= 2, "from -2 to 2"),
        ]:
            if not valid:
                raise OvernightError(f"{flag} is out of range.", f"It must be {rule}.")
