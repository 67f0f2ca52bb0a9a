"""How far a run has come. Only the loop writes this."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Self

from overnight.config import Budget

_ANNEALING_SHARE = 0.25  # Of the steps that led to the best weights.


@dataclass
class TrainState:
    """With the tensors, this is all of a run's state: randomness follows from the seed."""

    budget: Budget
    step: int = 0
    sequence: int = 0
    progress: float = 0.0
    seconds: float = 0.0
    train_seconds: float = 0.0
    extended: bool = False
    extended_at: int = 0
    """The step at which `progress` last began again from 0."""
    divergences: int = 0
    interim_bytes: int | None = None
    """The validation text in each evaluation. An extension keeps it, so that its curve goes on."""
    best_loss: float | None = None
    best_step: int | None = None
    """The step that scored best on repeated text. Once the schedule has ended, only annealed weights count."""
    rewound_at: int | None = None
    """The step at which an overfitting run went back to its best weights, to anneal them and end."""

    @property
    def has_earlier_result(self) -> bool:
        """Whether the best weights are still those with which an earlier budget ended."""
        return self.best_step is not None and self.best_step <= self.extended_at

    @property
    def last_step(self) -> float:
        """The step that ends a rewound run."""
        if self.rewound_at is None or self.best_step is None:
            return math.inf
        return self.rewound_at + math.ceil(_ANNEALING_SHARE * (self.best_step - self.extended_at))

    def under(self, budget: Budget) -> Self:
        """Return the state from which to spend `budget`. Only an extension starts the schedule again."""
        if budget == self.budget:
            return self
        if self._is_extended_by(budget):
            state = dataclasses.replace(
                self, budget=budget, progress=0.0, extended=True, extended_at=self.step, rewound_at=None
            )
            if self.progress < 1 and not self.has_earlier_result:  # Its best weights were never annealed.
                state.best_loss = state.best_step = None
            return state
        return dataclasses.replace(self, budget=budget)

    def _is_extended_by(self, budget: Budget) -> bool:
        if self.budget.cost and budget.cost:  # At a second rental's price, the same dollars are another time.
            old, new = self.budget.time or 0, budget.time or 0
            # A --time beside the dollars may be what ended the run, or may leave more dollars unused.
            return (budget.cost > self.budget.cost and new != old) or (self.progress == 1 and new > old)
        pairs = zip(dict(self.budget).values(), dict(budget).values(), strict=True)
        return self.progress == 1 or not any(old and new and new <= old for old, new in pairs)
