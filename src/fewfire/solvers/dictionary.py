"""Upkeep of a wide sparse code during training: unit-norm decoder rows, and no dead units."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Generator, Tensor
from torch.nn.functional import normalize

from fewfire.network.layers import row_norms
from fewfire.network.network import Network, Trace
from fewfire.network.objective import Objective
from fewfire.network.products import has_fast_bfloat16, inner, product
from fewfire.network.sparse import SparseCode, dense
from fewfire.solvers.basis import Basis
from fewfire.solvers.ranks import Ranks
from fewfire.solvers.rows import Source

#: A unit is dead if it stays silent while the average unit fires this many times.
PATIENCE = 300


def normalise_decoder(network: Network) -> None:
    decoder = network.layers[network.depth]
    decoder.weight.div_(row_norms(decoder).clamp_(min=1e-12)[:, None])


@dataclass
class Dictionary:
    #: How often each unit has fired since the last revival.
    firings: Tensor

    @classmethod
    def start(cls, network: Network) -> Self:
        normalise_decoder(network)
        return cls(torch.zeros_like(network.layers[network.depth - 1].bias))

    @staticmethod
    def count(network: Network, trace: Trace, firings: Tensor) -> None:
        code = trace.outputs[network.depth - 1]
        if isinstance(code, SparseCode):
            firings.index_add_(0, code.units, code.values.sign())
        else:
            firings += code.sign().sum(0)

    @property
    def is_due(self) -> bool:
        return float(self.firings.mean()) >= PATIENCE

    def revive(self, network: Network, trace: Trace, generator: Generator, ranks: Ranks) -> None:
        """Point dead units at what is missing from a trace's worst reconstructions."""
        encoder, decoder = network.layers[network.depth - 1 : network.depth + 1]
        residuals = -dense(trace.errors[network.depth])
        most = ranks.count(len(residuals) * ranks.leads) // 2
        dead = (self.firings == 0).nonzero()[:most, 0]
        self.firings.zero_()
        if not len(dead):
            return
        directions = residuals.new_empty(len(dead), residuals.shape[1])
        if ranks.leads:
            badness = torch.linalg.vector_norm(residuals / residuals.abs().mean(), dim=1) ** 4
            odds = badness.nan_to_num_(0, 0) + 1e-20
            directions = residuals[torch.multinomial(odds, len(dead), generator=generator)]
        directions = ranks.from_leader(normalize(directions, dim=1, eps=1e-30))
        encoder.weight.T[dead] = directions * torch.linalg.vector_norm(encoder.weight, dim=0).mean()
        decoder.weight[dead] = directions
        encoder.bias[dead] = 0


def seed(objective: Objective, source: Source, generator: Generator, ranks: Ranks) -> None:
    """Start a one-layer dictionary from rows of the data that are unlike each other.

    That is worth most of an epoch. Rows and filters are partly whitened, so that the directions
    which all rows share do not make all units fire together.
    """
    network = objective.network
    encoder, decoder = network.layers
    width, size = decoder.weight.shape
    rows = objective.feed(source.sample(min(8 * width, 2**27 // size)), None).inputs
    count = ranks.count(min(width, len(rows) // 4) * ranks.leads)
    if not count:
        return
    rows = dense(encoder.operand(rows))[
        torch.randperm(len(rows), generator=generator, device=rows.device)
    ]
    sample = rows[:2048]
    assert encoder.centre is not None
    basis = Basis.of(sample, 64, ranks)
    (squares,) = ranks.total([basis.rotate(sample, 1).square_().sum(0)])
    factors = (squares / squares.mean().clamp(min=1e-30) + 0.05) ** -0.25

    def whitened(directions: Tensor) -> Tensor:
        return normalize(basis.unrotate(basis.rotate(directions, 1).mul_(factors), 1), dim=1)

    atoms = whitened(_unlike(rows, count)) if ranks.leads else rows.new_empty(count, size)
    # A little of the random start keeps apart the atoms of duplicate or all-zero rows.
    atoms = ranks.from_leader(atoms).add_(normalize(decoder.weight[:count], dim=1), alpha=0.05)
    decoder.weight[:count] = atoms
    normalise_decoder(network)
    if encoder.matrix is not decoder.matrix:
        encoder.weight.T.copy_(whitened(decoder.weight))
        # Similar atoms fire together and overshoot: scale the filters by the best factor.
        output = dense(network.run(sample[:512] + encoder.centre)) - decoder.bias
        fit, norm = ranks.total([inner(output, sample[:512]), inner(output, output)])
        encoder.matrix.mul_((fit / norm).nan_to_num(1).clamp(0.02, 1))


def _unlike(rows: Tensor, count: int) -> Tensor:
    """Choose ``count`` directions: from each batch of rows, those least like any seen before."""
    dtype = torch.bfloat16 if has_fast_bfloat16(rows.device) else rows.dtype
    chosen = rows.new_empty(count, rows.shape[1], dtype=dtype)
    n_batches = -(-len(rows) // (1024 if rows.is_cpu else 4096))
    for index, batch in enumerate(rows.tensor_split(n_batches)):
        start, stop = count * index // n_batches, count * (index + 1) // n_batches
        batch = normalize(batch, dim=1).to(dtype)
        likeness = product(batch, batch.T).tril_(-1).amax(1)
        if start:
            likeness = torch.maximum(likeness, product(batch, chosen[:start].T).amax(1))
        chosen[start:stop] = batch[likeness.topk(stop - start, largest=False).indices]
    return chosen.to(rows.dtype)
