"""What the data is: decided once, in training, and then the way to the network's rows and back."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fewfire.data.layout import Layout, intake
from fewfire.data.moments import Moments, has_gaps
from fewfire.data.rows import Rows, Stream, own_rows
from fewfire.data.scaling import Scaling, one_hot
from fewfire.data.units import infer_scaling
from fewfire.io.matrices import Array, Matrix, OnDisk, Tabular, as_tensor, is_on_disk
from fewfire.machine.ranks import Ranks
from fewfire.network.feeds import Examples, fill_gaps
from fewfire.settings import AutoencoderSettings

#: The sample that shows the columns' shapes. More would find rarer tails, and take longer.
SAMPLE_ROWS, SAMPLE_VALUES = 20_000, 500_000


@dataclass
class Schema:
    layout: Layout
    scaling: Scaling
    #: The labels that a classifier tells apart. Without them, the targets are the inputs.
    classes: Array | None = None
    #: The statistics so far, while the scaling rests on so few rows that more may revise it.
    provisional: Moments | None = None

    @classmethod
    def infer(cls, X: Any, settings: AutoencoderSettings, **hints: Any) -> "Schema":
        layout = infer_layout(X, settings)
        return cls.measured(layout, layout.matrix(layout.intake(X)), settings, **hints)

    @classmethod
    def measured(
        cls,
        layout: Layout,
        matrix: Matrix,
        settings: AutoencoderSettings,
        most_skew: float = math.inf,
        more: bool = False,
    ) -> "Schema":
        """Columns more skewed than ``most_skew`` are warped. ``more``: rows will follow."""
        moments = measure(matrix)
        scaling = infer_scaling(settings, layout, moments, sample_of(matrix), most_skew)
        return cls(layout, scaling, provisional=moments if more else None)

    @property
    def width(self) -> int:
        """The number of the network's inputs."""
        return self.scaling.width

    def matrix(self, X: Any) -> Matrix:
        return self.layout.matrix(self.layout.intake(X))

    def rows(self, X: Any, labels: Array | None = None) -> "Dataset":
        """``labels`` are places in ``classes``."""
        return Dataset(self, self.matrix(X), labels)

    @property
    def n_targets(self) -> int:
        return self.scaling.width if self.classes is None else len(self.classes)


def infer_layout(X: Any, settings: AutoencoderSettings) -> Layout:
    overrides = settings.ignore, settings.categorical, settings.numeric, settings.missing
    is_overridden = any(labels is not None for labels in overrides)
    X = intake(X, is_overridden)
    if not (is_overridden or isinstance(X, Tabular)):
        return Layout(tuple(X.example_shape if isinstance(X, OnDisk) else X.shape[1:]))
    from fewfire.data.kinds import infer_columns

    columns = infer_columns(X, settings)
    learnt = [(column.kind, column.levels) for column in columns.columns]
    Ranks.join().require_agreement(str(learnt), "kinds of column or categories")
    return columns


def measure(matrix: Matrix) -> Moments:
    """Return the statistics of all processes' rows."""
    ranks = Ranks.join()
    rows = own_rows([matrix], ranks, device_of(matrix))
    return Moments.of((block.inputs for block in rows.in_order()), ranks)


def sample_of(matrix: Matrix, most: int = SAMPLE_ROWS, values: int = SAMPLE_VALUES) -> Array:
    """Return rows from all over the data, the same in every process."""
    ranks = Ranks.join()
    count = max(500, min(most, values // matrix.shape[1])) // ranks.size + 1
    own = own_rows([matrix], ranks).sample(count).inputs.double()
    if ranks.size > 1:
        padded = torch.cat([own, own.new_full((count - len(own), own.shape[1]), torch.nan)])
        own = torch.cat(ranks.gather(padded))
        own = own[~own.isnan().all(1)]
    return own.numpy()


def device_of(matrix: Matrix) -> torch.device:
    return matrix.device if isinstance(matrix, Tensor) else torch.device("cpu")


@dataclass
class Dataset:
    """The rows that a schema has made of some data, ready to be trained on anywhere."""

    schema: Schema
    matrix: Matrix
    labels: Array | None = None

    @property
    def matrices(self) -> list[Matrix]:
        return [self.matrix] if self.labels is None else [self.matrix, self.labels[:, None]]

    def count(self) -> int | None:
        """Return the number of rows in all processes, if it is known."""
        ranks = Ranks.join()
        return ranks.count(len(own_rows(self.matrices, ranks)))

    @property
    def is_in_memory(self) -> bool:
        return not is_on_disk(self.matrix)

    def subset(self, numbers: Array) -> "Dataset":
        numbers = np.sort(numbers)
        labels = None if self.labels is None else self.labels[numbers]
        return replace(self, matrix=self.matrix[numbers], labels=labels)

    def source(self, like: Tensor) -> Rows | Stream:
        """Return this process's rows as the network sees them, in the place of ``like``."""
        rows = own_rows(self.matrices, Ranks.join(), like.device).staged()
        return replace(rows, prepare=self._preparation(like))

    def _preparation(self, like: Tensor) -> Callable[..., Examples]:
        scaling, n_classes = self.schema.scaling, self.schema.n_targets
        encode, tame = scaling.encoder(like), scaling.tamer(like)

        def prepare(rows: Tensor, labels: Tensor | None = None) -> Examples:
            inputs = tame(encode(rows))
            targets = inputs if labels is None else one_hot(labels.to(like), n_classes, like)
            return Examples(inputs, targets)

        return prepare


@dataclass
class Prepared(Dataset):
    """Rows that are already as the network sees them; ``labels`` are their targets."""

    labels: Any = None

    @property
    def matrices(self) -> list[Matrix]:
        return [self.matrix] if self.labels is None else [self.matrix, self.labels]

    def _preparation(self, like: Tensor) -> Callable[..., Examples]:
        return lambda *parts: Examples(parts[0].to(like), parts[-1].to(like))


@dataclass(kw_only=True)
class StreamedDataset(Dataset):
    """Rows that arrive a window at a time; ``matrix`` is the first, and ``windows()`` a pass."""

    windows: Callable[[], Iterator[Tensor]]
    n_rows: int | None

    def count(self) -> int | None:
        return self.n_rows

    @property
    def is_in_memory(self) -> bool:
        return False

    def source(self, like: Tensor) -> Stream:
        scaling = self.schema.scaling
        encode, tame = scaling.encoder(like), scaling.tamer(like)
        mean = torch.from_numpy(scaling.mean).to(like)

        def one_pass() -> Iterator[Rows]:
            for window in self.windows():
                # An objective that makes no allowance for gaps must not meet one.
                fill = mean if has_gaps(window) and not scaling.has_gaps else None
                if np.isfinite(scaling.floor).any():
                    is_lower = window[:, : scaling.n_numbers].cpu() < as_tensor(scaling.floor)
                    scaling.floor[is_lower.any(0).numpy()] = -np.inf

                def prepare(rows: Tensor, fill: Tensor | None = fill) -> Examples:
                    inputs = tame(fill_gaps(encode(rows), fill))
                    return Examples(inputs, inputs)

                yield Rows([window.to(like.device)], range(len(window)), like.device, prepare)

        return Stream(one_pass)
