"""The engine generates for all requests to one model, with continuous batching (Yu et al. 2022) and a prefix cache."""

import dataclasses
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np
import torch
from torch import Tensor

from overnight.errors import OvernightError
from overnight.models.decoder import Decoder, Span
from overnight.models.device import return_freed_memory
from overnight.models.interface import without_cudnn_attention
from overnight.models.loading import LoadedModel, load_model, load_packed, run_named

MAX_ROWS = 32
PREFIX_TOKENS, _PREFIXES = 8192, 32
_TOKENS_PER_STEP = {"cpu": 256, "mps": 512, "cuda": 2048}  # Answers go on between the parts of a long prompt.
_LOCKSTEP_TOKENS = 64
_SECONDS_FOR_LOCK = 0.02


class Row(Protocol):
    """A row is one text that is being written."""

    window: list[int]
    """The ids that the model is to see. The row adds to this list, or replaces it when the context is full."""
    error: BaseException | None

    @property
    def tokens_left(self) -> int: ...

    def take(self, logits: np.ndarray) -> None: ...


@dataclass(eq=False)
class _Slot:
    """A running row's `ids`, of which the model has `read` some into a `cache` with room for `capacity`."""

    ids: list[int]
    capacity: int
    read: int = 0
    cache: Any = None
    has_begun: bool = False
    error: Exception | None = None


class Engine:
    """Whoever waits for a row calls `step`, which advances all rows. Any thread may do so."""

    def __init__(self, loaded: LoadedModel, decoder: Decoder | None = None) -> None:
        """Without a `decoder` the model's own forward pass runs, so it may be sharded or still in training."""
        self.tokenizer, self._device, self._decoder = loaded.tokenizer, loaded.device, decoder
        self.context, self.bos_ids, self.vocab_size = (
            loaded.model.context,
            loaded.model.bos_ids,
            loaded.model.vocab_size,
        )
        self._load_exact: Callable[[], LoadedModel] = lambda: loaded
        self._reader = (
            _PrefixReader(decoder, _TOKENS_PER_STEP[loaded.device.kind]) if decoder else _OwnReader(loaded)
        )
        self._waiting: list[deque[Row]] = []  # Each request has a queue.
        self._running: dict[Row, tuple[_Slot, deque[Row]]] = {}
        # Adding and cancelling never wait for a step: they leave the change for the next one.
        self._changes: deque[Callable[[], None]] = deque()
        self._lock = threading.Lock()

    @classmethod
    def fastest(cls, loaded: LoadedModel) -> Self:
        return cls(loaded, Decoder.of(loaded.model, loaded.device))

    @classmethod
    def load(cls, name: str | Path) -> Self:
        """Open a model for generating. Where the decoder has its own weights, the model's are let go."""
        if (run := run_named(name)) and not run.finished:  # Its files may be replaced at any moment.
            return cls.fastest(load_model(name))
        loaded, decoder = load_packed(name) or (load_model(name, to_pack=True), None)
        engine = cls(loaded, decoder) if decoder else cls.fastest(loaded)
        if engine._decoder and engine._decoder.packed:
            path = Path(name).expanduser()
            engine._load_exact = partial(engine._reloaded, path.resolve() if path.exists() else name)
            del loaded
            return_freed_memory()
        elif (
            loaded.model.head_weight.dtype.itemsize < loaded.device.dtype.itemsize
        ):  # It was not packed after all.
            engine = cls.fastest(load_model(name))
        return engine

    @cached_property
    def exact(self) -> LoadedModel:
        """The model as `eval` runs it, for scores and log-probabilities."""
        return self._load_exact()

    def _reloaded(self, name: str | Path) -> LoadedModel:
        loaded = dataclasses.replace(load_model(name), tokenizer=self.tokenizer)
        if loaded.model.vocab_size != self.vocab_size or not (
            self._decoder and self._decoder.agrees_with(loaded.model)
        ):
            raise OvernightError(f"{name} has changed since it was loaded.", "Load it again.")
        return loaded

    @property
    def busy(self) -> bool:
        return bool(self._changes or self._waiting or self._running)

    def add(self, request: Sequence[Row]) -> None:
        self._changes.append(lambda: self._waiting.append(deque(row for row in request if row.tokens_left)))

    def cancel(self, request: Sequence[Row]) -> None:
        self._changes.append(lambda: self._drop(set(request)))

    def step(self) -> bool:
        """Give each running row a token, or read more of its prompt, and tell whether any has begun or ended.

        A row that cannot go on gets an `error`.
        """
        # A lock is not fair. The thread that keeps it advances the caller's rows too, so the caller looks again.
        if not self._lock.acquire(timeout=_SECONDS_FOR_LOCK):
            return False
        try:
            while self._changes:
                self._changes.popleft()()
            self._admit()
            return self._advance()
        except BaseException as error:
            for row in self._running:
                row.error = error
            self._running.clear()
            if not isinstance(error, Exception):
                raise
            return True
        finally:
            self._lock.release()

    def _advance(self) -> bool:
        rows = {slot: row for row, (slot, _) in self._running.items()}
        begun = sum(slot.has_begun for slot in rows)
        for slots, logits in self._reader.read(list(rows)):
            for slot, scores in zip(
                slots, logits[:, : self.tokenizer.vocab_size].float().cpu().numpy(), strict=True
            ):
                row, slot.has_begun = rows[slot], True
                try:
                    row.take(scores)
                except Exception as error:
                    row.error = error
                if row.error or not row.tokens_left:
                    self._reader.keep(self._running.pop(row)[0])
                elif row.window is not slot.ids:
                    self._running[row] = self._slot(row), self._running[row][1]
        for slot, row in rows.items():
            if slot.error:
                row.error = slot.error
                del self._running[row]
        return len(self._running) < len(rows) or begun < sum(slot.has_begun for slot in rows)

    def _admit(self) -> None:
        """A request's further rows get only half of the room, so that there is some for the next request."""
        for queue in self._waiting:
            is_served = any(each is queue for _, each in self._running.values())
            if is_served and isinstance(self._reader, _OwnReader):
                continue  # A row that came late would get a pass of its own.
            while queue and self._has_room(slot := self._slot(queue[0]), 0.5 if is_served else 1):
                self._running[queue.popleft()], is_served = (slot, queue), True
            if queue and not is_served:
                break  # Those behind it must not overtake it for ever.
        self._waiting = [queue for queue in self._waiting if queue]

    def _has_room(self, slot: _Slot, share: float) -> bool:
        if not self._running:
            return True
        tokens = slot.capacity + sum(each.capacity for each, _ in self._running.values())
        return len(self._running) < share * MAX_ROWS and tokens <= share * self._cache_tokens

    @cached_property
    def _cache_tokens(self) -> int:
        return self._device.memory // 2 // self._reader.token_bytes

    def _slot(self, row: Row) -> _Slot:
        return _Slot(row.window, min(self.context, len(row.window) + row.tokens_left))

    def _drop(self, gone: set[Row]) -> None:
        for row in gone & self._running.keys():
            self._reader.keep(self._running.pop(row)[0])
        for queue in self._waiting:
            for row in gone.intersection(queue):
                queue.remove(row)


class _PrefixReader:
    """Reads all slots in one pass of the decoder, each from where it parts from a text that was read before."""

    def __init__(self, decoder: Decoder, tokens_per_step: int) -> None:
        self._decoder, self._tokens_per_step, self.token_bytes = decoder, tokens_per_step, decoder.token_bytes
        self.kept: list[_Slot] = []  # The latest is last.

    def read(self, slots: list[_Slot]) -> list[tuple[list[_Slot], Tensor]]:
        """A pass that fails, as for want of memory, is tried again for each slot alone."""
        try:
            return self._read_together(slots)
        except Exception as error:
            if len(slots) == 1:
                slots[0].error = error
                return []
        return [result for slot in slots for result in self.read([slot])]

    @torch.inference_mode()
    def _read_together(self, slots: list[_Slot]) -> list[tuple[list[_Slot], Tensor]]:
        room, spans = self._tokens_per_step, dict[_Slot, Span]()
        for slot in sorted(slots, key=lambda slot: len(slot.ids) - slot.read):
            if room <= 0:
                break
            if slot.cache is None:
                self._start(slot, self.kept + slots)
            spans[slot] = Span(slot.ids, slot.read, min(len(slot.ids), slot.read + room), slot.cache)
            room -= spans[slot].end - slot.read
        if not spans:
            return []
        logits = self._decoder(list(spans.values()))
        for slot, span in spans.items():
            slot.read = span.end
        return [([slot for slot in spans if slot.read == len(slot.ids)], logits)]

    def _start(self, slot: _Slot, others: list[_Slot]) -> None:
        """Keys and values depend only on the ids up to their own, so a copy tells nothing of the other text."""
        best = max(others, key=partial(_shared, slot))
        slot.cache = self._decoder.new_cache(slot.capacity)
        # The last token is always read, since its logits are not kept.
        shared = min(_shared(slot, best), len(slot.ids) - 1)
        # An overflow spreads to earlier tokens too, since 0 times NaN is NaN. It always reaches the last layer.
        if shared and best.cache[-1, :, :shared].isfinite().all():
            slot.cache[:, :, :shared], slot.read = best.cache[:, :, :shared], shared

    @torch.inference_mode()
    def keep(self, slot: _Slot) -> None:
        """Keep what an ended slot has read, in place of the oldest. The latest stays however long it is."""
        if not slot.read:
            return
        self.kept = [each for each in self.kept if _shared(slot, each) < each.read][1 - _PREFIXES :]
        while self.kept and slot.read + sum(each.read for each in self.kept) > PREFIX_TOKENS:
            del self.kept[0]
        self.kept.append(
            _Slot(slot.ids[: slot.read], slot.read, slot.read, slot.cache[:, :, : slot.read].clone())
        )


def _shared(slot: _Slot, other: _Slot) -> int:
    """Count the first ids of a slot that the other has read too."""
    most = min(len(slot.ids), other.read)
    return next((at for at in range(most) if slot.ids[at] != other.ids[at]), most)


class _OwnReader:
    """Reads through any model's own forward pass and cache, which take rows of one length only.

    So slots that start together with prompts of nearly one length run in lockstep, from the shortest prompt: the
    others are fed the rest of theirs while it generates.
    """

    def __init__(self, loaded: LoadedModel) -> None:
        self._loaded = loaded

    @property
    def token_bytes(self) -> int:
        """The cache takes this much for a token if no heads share their keys."""
        model = self._loaded.model
        layers = max(1, len(model.transformer_blocks()))
        return 2 * layers * model.head_weight.size(1) * self._loaded.device.dtype.itemsize

    def read(self, slots: list[_Slot]) -> Iterator[tuple[list[_Slot], Tensor]]:
        model, device = self._loaded.model, self._loaded.device
        new = sorted((slot for slot in slots if slot.cache is None), key=lambda slot: len(slot.ids))
        while new:
            longest = min(new[0].capacity, len(new[0].ids) + _LOCKSTEP_TOKENS)
            batch = _Lockstep([slot.ids for slot in new if len(slot.ids) <= longest], model.new_cache())
            for slot in new[: len(batch.rows)]:
                slot.cache = batch
            new = new[len(batch.rows) :]
        for batch in dict.fromkeys(slot.cache for slot in slots):
            start, end = batch.read, batch.read + 1 if batch.read else len(batch.rows[0])
            # A row that has ended keeps its place, and is fed anything.
            ids = torch.tensor([row[start:end] or row[-1:] for row in batch.rows], device=device.where)
            members = [slot for slot in slots if slot.cache is batch]
            try:
                with torch.no_grad(), device.autocast(), without_cudnn_attention():
                    logits = model.logits(model.hidden(ids, batch.cache)[:, -1])
            except Exception as error:
                for slot in members:
                    slot.error = error
                continue
            batch.read, places = end, {id(row): place for place, row in enumerate(batch.rows)}
            due = [slot for slot in members if len(slot.ids) == end]
            yield due, logits[[places[id(slot.ids)] for slot in due]]

    def keep(self, slot: _Slot) -> None:
        """Nothing is kept: not every model's cache can be cut back to a prefix."""


@dataclass(eq=False)
class _Lockstep:
    rows: list[list[int]]
    cache: Any
    read: int = 0
