"""How well a model with a code does on some rows."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from fewfire.data.moments import Moments
from fewfire.data.robust import ordinary
from fewfire.data.rows import Rows
from fewfire.io.matrices import Array
from fewfire.machine.ranks import Ranks
from fewfire.model.inference import Inference
from fewfire.network.sparse.code import Signal, SparseCode

#: The rows that show where the ordinary ones have their centre.
CENTRE_ROWS = 512


@dataclass
class Metrics:
    """A model's quality on some rows, in scaled units.

    A unit fires when it is above 0; a sigmoid or tanh unit, when it is more than half on.
    """

    explained_variance: float
    #: The median over rows of the share that is explained of a row's squared distance from the
    #: centre. A few huge rows cannot flatter it.
    typical_explained_variance: float
    mean_squared_error: float
    #: The mean number of units that fire on a row.
    active_units: float
    #: The share of units that fire on no row.
    dead_share: float
    #: For each unit, the share of rows on which it fires.
    firing_frequencies: Array = field(repr=False)
    #: For each unit, its mean activation; tanh units are measured from 0 (off) to 1.
    mean_activations: Array = field(repr=False)


def measured(job: Inference, results: Iterable[tuple[Signal, Tensor, Tensor]]) -> Metrics:
    """``job`` has the targets, and ``results`` each block's code, outputs and targets."""
    network, shares = job.network, list[Tensor]()
    sample = Rows([job.matrix], range(job.n_rows), network.device).sample(CENTRE_ROWS).inputs
    centre, totals = ordinary(job.encode(sample)).nanmean(0), list[Any]((0, 0, 0))

    def tallied() -> Iterator[Tensor]:
        for code, outputs, targets in results:
            errors = outputs.sub_(targets).square_().nansum(1)
            shares.append(errors / torch.sub(targets, centre, out=outputs).square_().nansum(1))
            total = code.unit_totals() if isinstance(code, SparseCode) else code.sum(0)
            found = errors.sum(dtype=torch.float64), network.firings(code), total
            totals[:] = [a + b.double() for a, b in zip(totals, found, strict=True)]
            yield targets

    moments = Moments.of(tallied(), Ranks())
    error, variance = float(totals[0]), float(moments.squares.sum())
    frequencies, means = (total.cpu().numpy() / job.n_rows for total in totals[1:])
    off, on = network.code_layer.activation.bounds or (0.0, 0.0)
    explained = 1 - error / variance if variance else float(error < 1e-12)
    typical = 1 - torch.cat(shares).nanmedian()
    return Metrics(
        explained_variance=explained,
        typical_explained_variance=float(typical) if typical.isfinite() else explained,
        mean_squared_error=error / max(float(moments.count.sum()), 1),
        active_units=float(frequencies.sum()),
        dead_share=float((frequencies == 0).mean()),
        firing_frequencies=frequencies,
        mean_activations=(means - off) / ((on - off) or 1),
    )
