"""`torch.compile`, one block at a time. Equal blocks share their kernels, so depth adds nothing to the wait."""

from collections.abc import Callable
from typing import Any

import torch

from overnight.models.device import is_out_of_memory
from overnight.reporter import Reporter

# Dynamo stops at 8 graphs of one function, and Gemma 4's unlike layers need 10 for each size of micro-batch.
_MOST_GRAPHS = 32


class Compiler:
    """Where compiling fails, it says why, once, and training goes on eagerly."""

    def __init__(self, enabled: bool, reporter: Reporter) -> None:
        self.enabled, self._reporter = enabled, reporter
        self.failure: str | None = None
        self._started = self._discarded = False

    def wrap(self, function: Callable[..., Any]) -> Callable[..., Any]:
        if not self.enabled:
            return function
        compiled = None

        def call(*arguments: Any, **keywords: Any) -> Any:
            nonlocal compiled
            # Scoring and sampling change their shapes from call to call, so they stay eager. What has compiled
            # stays so after another's failure, because activation checkpointing must repeat it exactly.
            if torch.is_grad_enabled() and (compiled or self.enabled) and not self._discarded:
                try:
                    compiled = compiled or self._compile(function)
                    return compiled(*arguments, **keywords)
                except Exception as error:  # The compiler raises many kinds, even while it is imported.
                    if is_out_of_memory(error):
                        raise
                    compiled = None
                    self._give_up(error)
            return function(*arguments, **keywords)

        return call

    def discard(self, error: Exception) -> bool:
        """Run everything eagerly from now on. Return whether anything had been compiled."""
        was_compiled = self._started and not self._discarded
        if was_compiled:
            self._discarded = True
            self._give_up(error)
        return was_compiled

    def _compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        import torch._dynamo.config as dynamo
        import torch._functorch.config as autograd

        if not self._started:
            self._started = True
            torch.compiler.reset()  # Earlier runs in this process would use up the limit on recompiling.
        compiled = torch.compile(function, dynamic=False)
        # The backward pass compiles with the forward one, where a failure can still be caught. DDP need not
        # split the graph, since it already overlaps with the gaps between blocks.
        return dynamo.patch(optimize_ddp=False, recompile_limit=_MOST_GRAPHS)(
            autograd.patch(force_non_lazy_backward_lowering=True)(compiled)
        )

    def _give_up(self, error: Exception) -> None:
        if self.enabled:
            cause = getattr(error, "inner_exception", error)
            self.enabled = False
            self.failure = f"{type(cause).__name__}: {str(cause).strip().partition(chr(10))[0]}"
            self._reporter.warn(f"Training without torch.compile, which failed ({self.failure}).")
