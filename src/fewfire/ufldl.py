"""The sparse autoencoder's cost by the conventions of Stanford's UFLDL tutorial."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import ArrayLike

from fewfire.errors import FewfireError
from fewfire.io.matrices import Array
from fewfire.network.activations import ACTIVATIONS
from fewfire.network.feeds import Examples
from fewfire.network.layers import Layer
from fewfire.network.losses import Squared
from fewfire.network.network import Network
from fewfire.network.objective import Objective
from fewfire.network.penalties import KullbackLeibler
from fewfire.network.terms import Error, Sparsity, WeightDecay


def sparse_autoencoder_cost(
    theta: ArrayLike,
    visible: int,
    hidden: int,
    weight_decay: float,
    sparsity_target: float,
    sparsity_weight: float,
    data: ArrayLike,
) -> tuple[float, Array]:
    """Return the cost and its gradient in float64, as ``scipy.optimize.minimize(jac=True)`` wants.

    Examples are the columns of ``data``. ``theta`` is W1 (hidden × visible), W2 (visible ×
    hidden), b1 and b2, each flattened column by column. Both layers are sigmoid, the loss is
    squared and the penalty is KL.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> theta, data = rng.normal(size=2 * 6 * 3 + 3 + 6), rng.random((6, 10))
    >>> cost = lambda theta: sparse_autoencoder_cost(theta, 6, 3, 1e-4, 0.1, 3, data)
    >>> np.allclose(cost(theta)[1], numerical_gradient(cost, theta))
    True
    """
    vector = torch.from_numpy(np.array(theta, dtype=np.float64).ravel())
    rows = torch.from_numpy(np.array(np.transpose(data), dtype=np.float64, order="C"))
    sizes = [visible * hidden, visible * hidden, hidden, visible]
    if len(vector) != sum(sizes):
        raise FewfireError(f"theta has {len(vector)} entries, but these layers need {sum(sizes)}.")
    if rows.ndim != 2 or rows.shape[1] != visible or not len(rows):
        raise FewfireError(f"data must be {visible} × examples, not {np.shape(data)}.")
    # Column by column, outputs × inputs, is the same as row by row, inputs × outputs.
    w1, w2, b1, b2 = vector.split_with_sizes(sizes)
    sigmoid = ACTIVATIONS["sigmoid"]
    encoder = Layer(w1.view(visible, hidden), b1, sigmoid)
    decoder = Layer(w2.view(hidden, visible), b2, ACTIVATIONS["linear"])
    network = Network([encoder, decoder], depth=1)
    penalty = KullbackLeibler(sparsity_weight, sparsity_target, sigmoid)
    objective = Objective(
        network, [Error(Squared(sigmoid)), WeightDecay(weight_decay), Sparsity(penalty, network)]
    )
    result = objective.evaluate([objective.block(Examples(rows, rows))], len(rows))
    gradient = torch.cat([part.reshape(-1) for part in result.gradients])
    return float(result.objective), gradient.numpy()


def numerical_gradient(
    cost: Callable[[Array], float | tuple[float, Array]], theta: ArrayLike, epsilon: float = 1e-4
) -> Array:
    """Estimate a gradient by central differences of fourth order.

    ``cost`` returns a number, or a pair whose first entry is one.
    """
    centre = np.array(theta, dtype=np.float64)

    def difference(index: int, step: float) -> float:
        values = []
        for sign in 1, -1:
            moved = centre.copy()
            moved.flat[index] += sign * step
            value = cost(moved)
            values.append(value[0] if isinstance(value, tuple) else value)
        return (values[0] - values[1]) / (2 * step)

    slopes = [
        (4 * difference(i, epsilon) - difference(i, 2 * epsilon)) / 3 for i in range(centre.size)
    ]
    return np.reshape(slopes, centre.shape)
