"""PCA as a network: where a plain autoencoder starts, and what it must beat."""

from itertools import pairwise

import torch
from torch import Tensor

from fewfire.data.rows import Rows
from fewfire.data.schema import Dataset
from fewfire.io.matrices import as_tensor
from fewfire.machine import hardware
from fewfire.machine.ranks import Ranks
from fewfire.model.reconstructor import Reconstructor
from fewfire.network.layers import layer_of
from fewfire.network.network import Network
from fewfire.network.products import product
from fewfire.solvers.basis import Basis
from fewfire.spec import Spec

#: The axes are first those of at most this many values, and so many passes over any more rows in
#: memory correct them. For rows on disk, training does.
MOST_VALUES, N_PASSES = 2**24, 3
#: Up to this share of rows with gaps counts as few.
FEW_GAPS = 0.1


def can_be_pca(spec: Spec, rows: Dataset) -> bool:
    """Whether the objective is PCA's, and the units can pass values through unbent."""
    is_plain = not (
        spec.noise or spec.sparsity or spec.nested or spec.weight_decay or rows.schema.layout.shares
    )
    is_straight = spec.activation in ("elu", "relu", "linear") and spec.loss == "squared"
    return is_plain and is_straight and spec.hidden[-1] == min(spec.widths)


def principal(spec: Spec, rows: Dataset) -> Reconstructor:
    """Return the network of a spec's shape that projects rows on their leading axes."""
    ranks, like, count = Ranks.join(), spec.like, spec.hidden[-1]
    with hardware.computing_on(spec.device):
        mean = as_tensor(rows.schema.scaling.mean).to(like)
        sample = (source := rows.source(like)).sample(MOST_VALUES // len(mean) + 4 * count).inputs
        centred = _centred(sample, mean)
        if rows.schema.scaling.has_gaps:  # The rows that are left have a mean of their own.
            shift = ranks.total([centred.sum(0)])[0] / ranks.count(len(centred))
            mean, centred = mean + shift, centred - shift
        basis = Basis.of(centred, 2 * count + 16, ranks)
        spare = min(count // 4 + 8, len(mean) - count)
        axes = basis.unrotate(torch.eye(count + spare, len(mean)).to(like), 1).T
        if (
            isinstance(source, Rows)
            and rows.is_in_memory
            and rows.count() != ranks.count(len(sample))
        ):
            axes = _corrected(axes, source, mean)
        axes = axes[:, :count].contiguous()
        # Lifted well above 0, where ELU and ReLU are straight, with room for more extreme rows.
        (lengths,) = ranks.total([(centred @ axes).pow(8).sum(0, dtype=torch.float64)])
        lift = 3 * lengths.pow(1 / 8).to(like) * (spec.activation != "linear")
    layers = [
        layer_of(torch.eye(*shape).to(like), like.new_zeros(shape[1]), spec.activation)
        for shape in pairwise(spec.widths[1:-1])
    ]
    padding = 0, spec.widths[1] - count
    wide, bias = torch.nn.functional.pad(axes, padding), lift - mean @ axes
    first = layer_of(wide, torch.nn.functional.pad(bias, padding), spec.activation)
    last = layer_of(wide.T, mean - axes @ lift, "linear")
    network = Network([first, *layers, last], len(spec.hidden))
    return Reconstructor(rows.schema, spec, network.to(like.cpu()))


def _centred(rows: Tensor, mean: Tensor) -> Tensor:
    """The mean in a gap would bend the axes, so such rows are left out if they are few."""
    centred = rows - mean
    is_gappy = centred.sum(1).isnan()
    return centred[~is_gappy] if is_gappy.float().mean() <= FEW_GAPS else centred.nan_to_num_(0)


def has_few_gaps(rows: Dataset) -> bool:
    """Whether nearly all rows are whole, and without a wild cell."""
    if not rows.schema.scaling.has_gaps:
        return True
    sample = rows.source(torch.empty(0, dtype=torch.float32, device=hardware.CPU)).sample(1000)
    ranks = Ranks.join()
    n_gappy = ranks.count(int(sample.inputs.sum(1).isnan().sum()))
    return n_gappy <= FEW_GAPS / 2 * ranks.count(len(sample))


def _corrected(axes: Tensor, rows: Rows, mean: Tensor) -> Tensor:
    """Return better axes, the leading ones first, by subspace iteration."""
    ranks = Ranks.join()
    for _ in range(1 if axes.shape[0] == axes.shape[1] else N_PASSES):
        pushed = torch.zeros_like(axes, dtype=torch.float64)
        for block in rows.in_order():
            centred = _centred(block.inputs, mean)
            pushed += product(centred.T, product(centred, axes))
        axes = torch.linalg.svd(ranks.total([pushed])[0], full_matrices=False).U.to(axes)
    return ranks.from_leader(axes.contiguous())
