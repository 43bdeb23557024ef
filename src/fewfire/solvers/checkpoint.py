"""A run's complete state on disk, from which it carries on exactly."""

import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from fewfire.errors import FewfireError
from fewfire.io import archive
from fewfire.io.atomic import require_writable
from fewfire.solvers.basis import Basis
from fewfire.solvers.curvature import LayerCurvature
from fewfire.solvers.dictionary import Dictionary
from fewfire.solvers.lbfgs import LbfgsState
from fewfire.solvers.minibatch import MinibatchState
from fewfire.solvers.ranks import Ranks
from fewfire.solvers.updates import UPDATES, DictionaryAdam

#: Seconds between saves. The wait grows so that saving never takes over a twentieth of the run.
INTERVAL = 5.0

_CLASSES = (
    LbfgsState,
    MinibatchState,
    LayerCurvature,
    Basis,
    Dictionary,
    DictionaryAdam,
    *UPDATES.values(),
)


@dataclass
class Checkpoint:
    """One stage's file. ``identity`` names the data and settings that it may be resumed with."""

    path: Path
    identity: dict[str, str]
    ranks: Ranks
    _due: float = field(default_factory=lambda: time.monotonic() + INTERVAL)

    def open(self, device: torch.device) -> dict[str, Any] | None:
        """Return what was saved, if anything; fail now if saving will not be possible."""
        if self.ranks.leads:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            require_writable(self.path)
            for leftover in self.path.parent.glob(".partial-*.safetensors"):
                leftover.unlink()
        n_found = self.ranks.count(self.path.exists())
        if not n_found:
            return None
        if n_found < self.ranks.size:
            raise FewfireError(f"Not every process can see {self.path}. Use a shared folder.")
        saved: dict[str, Any] = archive.read(self.path, "checkpoint", _CLASSES, str(device))
        differences = [
            f"{name} was {saved['identity'].get(name)} and is now {value}"
            for name, value in self.identity.items()
            if saved["identity"].get(name) != value
        ]
        if differences:
            raise FewfireError(
                f"The checkpoint in {self.path.parent} is from another run: "
                f"{'; '.join(differences)}. Use another folder, or delete that one."
            )
        return saved

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def save(self, state: dict[str, Any]) -> None:
        began = time.monotonic()
        if self.ranks.leads:
            archive.write(self.path, "checkpoint", {"identity": self.identity, **state})
        now = time.monotonic()
        self._due = now + max(INTERVAL, 20 * (now - began))
