"""Starting a one-layer dictionary from rows of the data. That is worth most of an epoch."""

from collections.abc import Callable

import torch
from torch import Generator, Tensor
from torch.nn.functional import normalize

from fewfire.data.rows import Source
from fewfire.machine.ranks import Ranks
from fewfire.network.layers import row_norms
from fewfire.network.network import Network
from fewfire.network.objective import Objective
from fewfire.network.products import has_fast_bfloat16, inner, product
from fewfire.network.sparse.code import dense
from fewfire.network.sparse.rough import RoughWeights, suits
from fewfire.solvers.basis import Basis

#: The share of the inputs' mean variance that steadies a transcoder's least squares.
RIDGE = 0.01


def set_norms(network: Network, norms: Tensor | float) -> None:
    decoder = network.layers[network.depth]
    decoder.weight.div_(row_norms(decoder).clamp_(min=1e-12).div_(norms)[:, None])


def seed(objective: Objective, source: Source, generator: Generator) -> None:
    """Each unit starts from a row that is unlike the others' rows.

    Rows and filters are partly whitened, so that the directions which all rows share do not make
    all units fire together. A transcoder's atom is what the skip misses of that row's target.
    """
    network, ranks = objective.network, Ranks.join()
    encoder, decoder = network.layers
    n_inputs, width = encoder.widths
    sample = objective.feed(source.sample(min(8 * width, 2**27 // n_inputs)), None)
    count = ranks.count(min(width, len(sample) // 4) * ranks.leads)
    if not count:
        return
    order = torch.randperm(len(sample), generator=generator, device=network.device)
    rows = targets = dense(encoder.operand(sample.inputs))[order].to(network.dtype)
    whitened = _whitening(rows[:2048], ranks)
    if is_paired := sample.targets is not sample.inputs:
        targets = _unexplained(network, rows, sample.targets[order] - decoder.bias, ranks)
    chosen = _unlike(rows, count) if ranks.leads else order.new_zeros(count)
    filters = ranks.from_leader(whitened(rows[chosen]))
    atoms = ranks.from_leader(normalize(targets[chosen], dim=1)) if is_paired else filters
    # A little of the random start keeps apart the atoms of duplicate or all-zero rows.
    decoder.weight[:count] = atoms.add(normalize(decoder.weight[:count], dim=1), alpha=0.05)
    set_norms(network, 1)
    if encoder.matrix is decoder.matrix:
        return
    if is_paired:
        encoder.weight.T[:count] = filters.add_(encoder.weight.T[:count], alpha=0.05)
    encoder.weight.T.copy_(whitened(whitened(encoder.weight.T if is_paired else decoder.weight)))
    # Similar atoms fire together and overshoot: scale the filters by the best factor.
    assert encoder.centre is not None
    output = dense(network.run(rows[:512] + encoder.centre)) - decoder.bias
    fit, norm = ranks.total([inner(output, targets[:512]), inner(output, output)])
    encoder.matrix.mul_((fit / norm).nan_to_num(1).clamp(0.02, 1))


def _whitening(rows: Tensor, ranks: Ranks) -> Callable[[Tensor], Tensor]:
    basis = Basis.of(rows, 64, ranks)
    (squares,) = ranks.total([basis.rotate(rows, 1).square_().sum(0)])
    factors = (squares / squares.mean().clamp(min=1e-30) + 0.05) ** -0.25
    return lambda it: normalize(basis.unrotate(basis.rotate(it, 1).mul_(factors), 1), dim=1)


def _unexplained(network: Network, inputs: Tensor, targets: Tensor, ranks: Ranks) -> Tensor:
    """Fit any bypass by least squares, and return what it leaves of the targets."""
    if network.bypass is None:
        return targets
    squares, products = ranks.total([product(inputs.T, it).double() for it in (inputs, targets)])
    squares.diagonal().add_(RIDGE * squares.diagonal().mean() + 1e-12)
    network.bypass.weight.copy_(torch.cholesky_solve(products, torch.linalg.cholesky(squares)))
    return targets.sub_(product(inputs, network.bypass.weight))


def _unlike(rows: Tensor, count: int) -> Tensor:
    """Return the numbers of ``count`` rows: from each batch, those least like any seen before."""
    dtype = torch.bfloat16 if has_fast_bfloat16(rows.device) else rows.dtype
    chosen = rows.new_empty(count, rows.shape[1], dtype=dtype)
    numbers, n_seen = [], 0
    n_batches = -(-len(rows) // (1024 if rows.is_cpu else 4096))
    for index, batch in enumerate(rows.tensor_split(n_batches)):
        start, stop = count * index // n_batches, count * (index + 1) // n_batches
        batch = normalize(batch, dim=1).to(dtype)
        likeness = product(batch, batch.T).tril_(-1).amax(1)
        if start:
            likeness = torch.maximum(likeness, _greatest_products(batch, chosen[:start]))
        places = likeness.topk(stop - start, largest=False).indices
        chosen[start:stop], n_seen = batch[places], n_seen + len(batch)
        numbers.append(places + (n_seen - len(batch)))
    return torch.cat(numbers)


def _greatest_products(rows: Tensor, others: Tensor) -> Tensor:
    if not suits(rows, others):
        return product(rows, others.T).amax(1)
    products, steps = RoughWeights.of(others, others.new_zeros(len(others)), rows).times(rows)
    return products.amax(1) * steps[:, 0]
