"""Evening out the variance of rows along all but their faintest axes."""

import torch
from torch import Tensor

#: The share of the mean variance that is added to each axis's. Less gives filters of fine noise.
RIDGE = 0.6


def whitening(centred: Tensor, epsilon: float | None = None) -> tuple[Tensor, Tensor]:
    """Return ``W``, to whitened components with the strongest first, and ``V``, from them back.

    ``W @ V`` is ZCA. ``epsilon`` is added to each component's variance.
    """
    is_wide = len(centred) < centred.shape[1]
    rows = centred if is_wide else centred.T @ centred
    _, strengths, axes = torch.linalg.svd(rows.double(), full_matrices=False)
    variances = (strengths**2 if is_wide else strengths) / len(centred)
    ridge = RIDGE * variances.sum() / centred.shape[1] if epsilon is None else epsilon
    gains = torch.where(variances + ridge > 1e-13 * variances[0], (variances + ridge).rsqrt(), 0)
    return (axes.T * gains).to(centred), axes.to(centred)
