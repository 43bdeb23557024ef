"""Starting a one-layer dictionary from rows of the data. That is worth most of an epoch."""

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
    """Each atom starts from a row that is unlike the others' rows.

    Atoms and filters are partly whitened, so that the directions which all rows share do not make
    all units fire together.
    """
    network, ranks = objective.network, Ranks.join()
    encoder, decoder = network.layers
    rows, _, count = _sample(objective, source, 8, generator)
    if not count:
        return
    basis = Basis.of(rows[:2048], 64, ranks)
    (squares,) = ranks.total([basis.rotate(rows[:2048], 1).square_().sum(0)])
    factors = (squares / squares.mean().clamp(min=1e-30) + 0.05) ** -0.25

    def whitened(directions: Tensor) -> Tensor:
        return normalize(basis.unrotate(basis.rotate(directions, 1).mul_(factors), 1), dim=1)

    _start(
        decoder.weight,
        whitened(_unlike(rows, count)) if ranks.leads else rows.new_empty(count, rows.shape[1]),
    )
    if encoder.matrix is not decoder.matrix:
        encoder.weight.T.copy_(whitened(whitened(decoder.weight)))
        _scale_filters(network, rows[:512], rows[:512])


def seed_pairs(objective: Objective, source: Source, generator: Generator) -> None:
    """Each unit looks for one row's input, and adds what a linear map misses of its target."""
    network, ranks = objective.network, Ranks.join()
    inputs, targets, count = _sample(objective, source, 4, generator)
    targets = _unexplained(network, inputs, targets - network.layers[1].bias, ranks)
    for weights, rows in (network.layers[0].weight.T, inputs), (network.layers[1].weight, targets):
        _start(weights, rows[:count] if ranks.leads else rows.new_empty(count, rows.shape[1]))
    _scale_filters(network, inputs[-512:], targets[-512:])


def _sample(
    objective: Objective, source: Source, rows_a_unit: int, generator: Generator
) -> tuple[Tensor, Tensor, int]:
    """Return shuffled centred inputs, their targets, and how many units are to start from one."""
    encoder, ranks = objective.network.layers[0], Ranks.join()
    n_inputs, width = encoder.widths
    rows = objective.feed(source.sample(min(rows_a_unit * width, 2**27 // n_inputs)), None)
    order = torch.randperm(len(rows), generator=generator, device=encoder.bias.device)
    inputs = dense(encoder.operand(rows.inputs))[order]
    targets = inputs if rows.targets is rows.inputs else rows.targets[order]
    return inputs, targets, ranks.count(min(width, len(rows) // 4) * ranks.leads)


def _start(weights: Tensor, rows: Tensor) -> None:
    """A little of the random start keeps apart the units of duplicate or all-zero rows."""
    weights.copy_(normalize(weights, dim=1))
    own = weights[: len(rows)].mul_(0.05).add_(Ranks.join().from_leader(normalize(rows, dim=1)))
    own.copy_(normalize(own, dim=1))


def _scale_filters(network: Network, inputs: Tensor, targets: Tensor) -> None:
    """Similar units fire together and overshoot: scale the filters by the best factor."""
    encoder, decoder = network.layers
    assert encoder.centre is not None
    output = dense(network.run(inputs + encoder.centre)) - decoder.bias
    fit, norm = Ranks.join().total([inner(output, targets), inner(output, output)])
    encoder.matrix.mul_((fit / norm).nan_to_num(1).clamp(0.02, 1))


def _unexplained(network: Network, inputs: Tensor, targets: Tensor, ranks: Ranks) -> Tensor:
    """Fit any bypass by least squares, and return what it leaves of the targets."""
    if network.bypass is None:
        return targets
    squares, products = ranks.total([product(inputs.T, it).double() for it in (inputs, targets)])
    squares.diagonal().add_(RIDGE * squares.diagonal().mean() + 1e-12)
    network.bypass.weight.copy_(torch.cholesky_solve(products, torch.linalg.cholesky(squares)))
    return targets.sub_(product(inputs, network.bypass.weight))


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
            likeness = torch.maximum(likeness, _greatest_products(batch, chosen[:start]))
        chosen[start:stop] = batch[likeness.topk(stop - start, largest=False).indices]
    return chosen.to(rows.dtype)


def _greatest_products(rows: Tensor, others: Tensor) -> Tensor:
    if not suits(rows, others):
        return product(rows, others.T).amax(1)
    products, steps = RoughWeights.of(others, others.new_zeros(len(others)), rows).times(rows)
    return products.amax(1) * steps[:, 0]
