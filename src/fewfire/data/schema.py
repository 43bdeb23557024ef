"""What the data is: decided once, in training, and then the way to the network's rows and back."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fewfire.data.layout import Layout, full_shape, intake
from fewfire.data.moments import Moments, has_gaps
from fewfire.data.robust import ordinary
from fewfire.data.rows import Rows, Stream, own_rows
from fewfire.data.scaling import Scaling, one_hot
from fewfire.data.units import FEWEST_PIXELS, infer_scaling
from fewfire.data.windows import Series
from fewfire.errors import FewfireError
from fewfire.io.matrices import Array, Matrix, OnDisk, Tabular, as_tensor, is_on_disk, type_name
from fewfire.machine.hardware import CPU
from fewfire.machine.ranks import Ranks
from fewfire.network.feeds import Examples, fill_gaps
from fewfire.network.pooling import is_planar
from fewfire.settings import AutoencoderSettings
from fewfire.spec import is_dictionary

#: The sample that shows the columns' shapes. More would find rarer tails, and take longer.
SAMPLE_ROWS, SAMPLE_VALUES = 20_000, 500_000
#: Squares up to this side are patches, though whitening may have left them as rough as tokens.
LARGEST_PATCH = 20


@dataclass
class Schema:
    layout: Layout
    scaling: Scaling
    #: The labels that a classifier tells apart. Without them, the targets are the inputs.
    classes: Array | None = None
    #: The statistics so far, while the scaling rests on so few rows that more may revise it.
    provisional: Moments | None = None
    #: What a transcoder predicts.
    targets: Schema | None = None
    #: For a detector whose rows follow each other in time.
    series: Series | None = None

    @classmethod
    def infer(cls, X: Any, settings: AutoencoderSettings, **hints: Any) -> Schema:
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
    ) -> Schema:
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

    def rows(self, X: Any, labels: Array | None = None) -> Dataset:
        """``labels`` are places in ``classes``."""
        return Dataset(self, self.matrix(X), labels)

    @property
    def n_targets(self) -> int:
        return (self.targets or self).scaling.width if self.classes is None else len(self.classes)


def infer_layout(X: Any, settings: AutoencoderSettings) -> Layout:
    overrides = settings.ignore, settings.categorical, settings.numeric, settings.missing
    is_overridden = any(labels is not None for labels in overrides)
    X = intake(X, is_overridden)
    if not (is_overridden or isinstance(X, Tabular)):
        shape, origin = full_shape(X)[1:], X.origin if isinstance(X, OnDisk) else {}
        row = (math.prod(shape[1:] or shape),)
        is_wide = is_dictionary(settings, *row)
        by_token = is_wide and (len(shape) == 1 or _are_sequences(X))
        return Layout(row if by_token else shape, by_token=by_token, origin=origin)
    from fewfire.data.kinds import infer_columns

    columns = infer_columns(X, settings)
    learnt = [(column.kind, column.levels) for column in columns.columns]
    Ranks.join().require_agreement(str(learnt), "kinds of column or categories")
    return columns


def _are_sequences(X: Any) -> bool:
    """Whether ``X`` is batch × sequence × width, perhaps with heads, and not pictures."""
    shape = full_shape(X)[1:]
    is_patch = shape[0] == shape[1] <= LARGEST_PATCH
    is_picture = len(shape) > 2 and (len(shape) > 3 or is_planar(shape) or shape[2] < FEWEST_PIXELS)
    if is_patch or is_picture or "float" not in type_name(X.dtype):
        return False
    rows = Rows([X], range(X.shape[0]), CPU).sample(max(2, 2**18 // math.prod(shape))).inputs
    lines = ordinary(rows.cpu().double().reshape(-1, shape[-1]).nan_to_num(0, 0, 0))
    lines = lines - lines.mean(0)
    near, far = (lines.roll(shift, 1).sub_(lines).abs().mean() for shift in (1, shape[-1] // 2))
    return bool(near > 0.9 * far)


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
    #: Places in the schema's ``classes``, or the rows that its ``targets`` describe.
    labels: Any = None

    @property
    def matrices(self) -> list[Matrix]:
        if self.labels is None:
            return [self.matrix]
        return [self.matrix, self.labels if len(self.labels.shape) > 1 else self.labels[:, None]]

    def count(self) -> int | None:
        """Return the number of rows in all processes, if it is known."""
        ranks = Ranks.join()
        return ranks.count(len(own_rows(self.matrices, ranks)))

    @property
    def is_in_memory(self) -> bool:
        return not is_on_disk(self.matrix)

    def subset(self, numbers: Array) -> Dataset:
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
        if self.schema.targets:
            return _pairing(scaling, self.schema.targets.scaling, like)

        def prepare(rows: Tensor, labels: Tensor | None = None) -> Examples:
            inputs = tame(encode(rows))
            targets = inputs if labels is None else one_hot(labels.to(like), n_classes, like)
            return Examples(inputs, targets)

        return prepare


def _pairing(first: Scaling, second: Scaling, like: Tensor) -> Callable[..., Examples]:
    """A huge row shrinks with its partner, or the map between them would be lost."""
    encoders = first.encoder(like), second.encoder(like)

    def prepare(*parts: Tensor) -> Examples:
        inputs, targets = (encode(it) for encode, it in zip(encoders, parts, strict=True))
        factors = torch.minimum(first.shrinkage(inputs), second.shrinkage(targets))
        return Examples(inputs * factors, targets * factors)

    return prepare


class Prepared(Dataset):
    """Rows that are already as the network sees them; ``labels`` are their targets."""

    def _preparation(self, like: Tensor) -> Callable[..., Examples]:
        return lambda *parts: Examples(parts[0].to(like), parts[-1].to(like))


@dataclass(kw_only=True)
class StreamedDataset(Dataset):
    """Rows that arrive a window at a time; ``matrix`` is the first, and ``windows()`` a pass."""

    windows: Callable[[], Iterator[list[Tensor]]]
    n_rows: int | None

    def count(self) -> int | None:
        return self.n_rows

    @property
    def is_in_memory(self) -> bool:
        return False

    def source(self, like: Tensor) -> Stream:
        scaling, prepare = self.schema.scaling, self._preparation(like)
        mean = as_tensor(scaling.mean)[None]
        usual = scaling.decoder(mean, is_output=False)(mean)

        def one_pass() -> Iterator[Rows]:
            for window, *targets in self.windows():
                if any(map(has_gaps, targets)):
                    raise FewfireError("The targets contain NaN. Leave those rows out.")
                # An objective that makes no allowance for gaps must not meet one.
                if has_gaps(window) and not scaling.has_gaps:
                    window = fill_gaps(window, usual.to(window))
                if np.isfinite(scaling.floor).any():
                    is_lower = window[:, : scaling.n_numbers].cpu() < as_tensor(scaling.floor)
                    scaling.floor[is_lower.any(0).numpy()] = -np.inf
                parts = [part.to(like.device) for part in (window, *targets)]
                yield Rows(parts, range(len(window)), like.device, prepare)

        return Stream(one_pass)
