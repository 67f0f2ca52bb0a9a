"""What a finished run's checkpoints can spare: optimizer state, and second copies of the same weights."""

import filecmp
import json
from contextlib import suppress
from pathlib import Path

from overnight import files
from overnight.models.stored import final_weights
from overnight.run import Run
from overnight.run.folder import OPTIMIZER, OPTIMIZER_REMOVED
from overnight.storage.runs import UNREADABLE
from overnight.storage.walk import freed_by, is_plain_file


class Spare:
    """These are the only files of a run that `clean` touches."""

    def __init__(self, run: Run) -> None:
        run = type(run)(run.path.resolve())
        folders = sorted(path for path in run.checkpoints_path.glob("step-*") if path.name[5:].isdecimal())
        self.optimizers = list(filter(is_plain_file, (folder / OPTIMIZER for folder in folders)))
        self.copies = _copies(run, folders)

    def __bool__(self) -> bool:
        return bool(self.optimizers or self.copies)

    @property
    def bytes(self) -> int:
        return freed_by([*self.optimizers, *self.copies])

    def remove(self) -> None:
        """Delete the optimizer state. A copy becomes a hard link, so that every checkpoint stays whole."""
        for file in self.optimizers:
            with suppress(FileExistsError):  # The mark is empty, so that a full disk has room for it.
                file.with_name(OPTIMIZER_REMOVED).touch(exist_ok=False)
            file.unlink()
        for copy, original in self.copies.items():
            with suppress(OSError):  # Some file systems have no hard links.
                if filecmp.cmp(copy, original, shallow=False):
                    with files.publishing(copy) as draft:
                        draft.hardlink_to(original)


def _copies(run: Run, folders: list[Path]) -> dict[Path, Path]:
    """Map each file of weights to an earlier one with the same recorded checksum. The run's model comes first."""
    final, copies = final_weights(run), {}
    originals = {final[1]: run.model_path} if final and is_plain_file(run.model_path) else {}
    for folder in folders:
        with suppress(*UNREADABLE, KeyError, TypeError):
            checksums = json.loads((folder / "state.json").read_bytes())["sha256"]
            for file in filter(is_plain_file, (folder / "model.safetensors", folder / "best.safetensors")):
                if not file.samefile(original := originals.setdefault(checksums[file.name], file)):
                    copies[file] = original
    return copies
