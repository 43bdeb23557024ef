"""A run's complete state on disk, from which it carries on exactly."""

import time
from dataclasses import dataclass, field, is_dataclass, replace
from pathlib import Path
from typing import Any

import torch

from fewfire.errors import FewfireError
from fewfire.io import archive
from fewfire.io.atomic import require_writable
from fewfire.machine.ranks import Ranks
from fewfire.solvers.basis import Basis
from fewfire.solvers.curvature import LayerCurvature
from fewfire.solvers.dictionary import DictionaryAdam, TranscoderAdam
from fewfire.solvers.history import History, Tally
from fewfire.solvers.lbfgs import LbfgsState
from fewfire.solvers.minibatch import MinibatchState
from fewfire.solvers.updates import Adam, Sgd, Soap

#: Seconds between saves. The wait grows so that saving never takes over a twentieth of the run.
INTERVAL = 5.0

_CLASSES = (
    *(LbfgsState, MinibatchState, LayerCurvature, Basis, History, Tally),
    *(Sgd, Adam, Soap, DictionaryAdam, TranscoderAdam),
)


@dataclass
class Checkpoint:
    """One file of a folder. ``identity`` names the data and settings that may resume from it."""

    folder: Path
    identity: dict[str, str]
    name: str = "model"
    _due: float = field(init=False, default_factory=lambda: time.monotonic() + INTERVAL)

    def part(self, name: str) -> Checkpoint:
        return replace(self, name=f"{self.name}.{name}")

    @property
    def path(self) -> Path:
        return self.folder / f"{self.name}.safetensors"

    def open(self, device: torch.device) -> dict[str, Any] | None:
        """Return what was saved, if anything; fail now if saving will not be possible."""
        ranks = Ranks.join()
        if ranks.leads:
            self.folder.mkdir(parents=True, exist_ok=True)
            require_writable(self.path)
            for leftover in self.folder.glob(".partial-*.safetensors"):
                leftover.unlink()
        n_found = ranks.count(self.path.exists())
        if not n_found:
            return None
        if n_found < ranks.size:
            raise FewfireError(f"Not every process can see {self.path}. Use a shared folder.")
        version, saved = archive.read(self.path, "checkpoint")
        identity = saved["identity"] if version == archive.FORMAT_VERSION else {}
        differences = [
            f"{name} was {identity.get(name)} and is now {value}"
            for name, value in self.identity.items()
            if identity.get(name) != value
        ]
        if differences:
            source = f"run: {'; '.join(differences)}" if identity else "release"
            raise FewfireError(
                f"The checkpoint in {self.folder} is from another {source}. "
                "Use another folder, or delete that one."
            )
        return dict(_revived(saved, device))

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def save(self, state: dict[str, Any]) -> None:
        began = time.monotonic()
        if Ranks.join().leads:
            archive.write(self.path, "checkpoint", _plain({"identity": self.identity, **state}))
        now = time.monotonic()
        self._due = now + max(INTERVAL, 20 * (now - began))


def _plain(value: Any) -> Any:
    if is_dataclass(value):
        return {"class": type(value).__name__, **_plain(vars(value))}
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    return list(map(_plain, value)) if isinstance(value, list) else value


def _revived(value: Any, device: torch.device) -> Any:
    if isinstance(value, dict):
        fields = {name: _revived(item, device) for name, item in value.items() if name != "class"}
        return {cls.__name__: cls for cls in _CLASSES}.get(value.get("class", ""), dict)(**fields)
    if isinstance(value, list):
        return [_revived(item, device) for item in value]
    return value.to(device, copy=True) if isinstance(value, torch.Tensor) else value
