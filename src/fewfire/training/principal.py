"""PCA as a network: where a plain autoencoder starts, and what it must beat."""

from itertools import pairwise

import torch

from fewfire.data.schema import Dataset
from fewfire.io.matrices import as_tensor
from fewfire.machine import hardware
from fewfire.machine.ranks import Ranks
from fewfire.model.reconstructor import Reconstructor
from fewfire.network.feeds import fill_gaps
from fewfire.network.layers import layer_of
from fewfire.network.network import Network
from fewfire.solvers.basis import Basis
from fewfire.spec import Spec

#: The axes are those of at most this many values. Training then corrects them for the rest.
MOST_VALUES = 2**24


def can_be_pca(spec: Spec, rows: Dataset) -> bool:
    """Whether the objective is PCA's, and the units can pass values through unbent."""
    is_plain = not (spec.noise or spec.sparsity or spec.weight_decay or rows.schema.layout.shares)
    is_straight = spec.activation in ("elu", "relu", "linear") and spec.loss == "squared"
    return is_plain and is_straight and spec.hidden[-1] == min(spec.widths)


def principal(spec: Spec, rows: Dataset) -> Reconstructor:
    """Return the network of a spec's shape that projects rows on their leading axes."""
    ranks, like, count = Ranks.join(), spec.like, spec.hidden[-1]
    with hardware.computing_on(spec.device):
        mean = as_tensor(rows.schema.scaling.mean).to(like)
        sample = rows.source(like).sample(MOST_VALUES // len(mean) + 4 * count).inputs
        centred = fill_gaps(sample, mean) - mean
        basis = Basis.of(centred, 2 * count + 16, ranks)
        axes = basis.unrotate(torch.eye(count, len(mean)).to(like), 1).T
        # Lifted well above 0, where ELU and ReLU are straight, with room for more extreme rows.
        (lengths,) = ranks.total([(centred @ axes).pow(8).sum(0, dtype=torch.float64)])
        lift = 3 * lengths.pow(1 / 8).to(like) * (spec.activation != "linear")
    layers = [
        layer_of(torch.eye(*shape).to(like), like.new_zeros(shape[1]), spec.activation)
        for shape in pairwise(spec.widths[1:-1])
    ]
    spare = 0, spec.widths[1] - count
    wide, bias = torch.nn.functional.pad(axes, spare), lift - mean @ axes
    first = layer_of(wide, torch.nn.functional.pad(bias, spare), spec.activation)
    last = layer_of(wide.T, mean - axes @ lift, "linear")
    network = Network([first, *layers, last], len(spec.hidden))
    return Reconstructor(rows.schema, spec, network.to(like.cpu()))
