"""From the votes of a detector's judges to one score, and from scores to a threshold."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from fewfire.io.matrices import Array

#: The share of rows, farthest from the mean, that one judge never sees: it cannot learn a cluster
#: of anomalies, and pays for that by finding the fringe of normal rows odd.
TRIMMED = 0.2
#: The say of that judge, of the one that sees all rows, of the prototypes, and of any network.
VOTES = (1.0, 1.0, 1.0, 1.0)
#: The others would outvote the first judge on such a cluster, and one bad cell among many hardly
#: moves any. So that judge, and the worst cell, also count alone, once they are this many times as
#: far out as are their 80th percentiles.
ALONE = (2.5, 3.5)


def joining(votes: Tensor, has_levels: bool) -> Callable[[Tensor], Tensor]:
    """Return the function from votes to a score, which is 1 for a typical row."""
    n_judges = votes.shape[1] - 1
    centres, spreads = votes.median(0).values, votes.std(0, correction=0).clamp(min=0.05)
    says = votes.new_tensor(VOTES[:n_judges]) / spreads[:n_judges]
    eye = torch.eye(n_judges + 1, dtype=votes.dtype, device=votes.device)
    mixing = torch.stack([says / says.sum() @ eye[:-1], eye[0], eye[-1]], 1)
    routes = (votes - centres) @ mixing
    reach = (routes.quantile(1 - TRIMMED, 0) - routes.median(0).values).clamp(min=0.1)
    # In units of the joint verdict's own reach, the lone ones start behind, and rise as fast.
    mixing *= reach[0] / reach
    shifts = -(centres @ mixing) - (votes.new_tensor([1, *ALONE]) - 1) * reach[0]

    if has_levels:
        mixing, shifts = _with_tails(votes, mixing, shifts, reach[0])

    def score(votes: Tensor) -> Tensor:
        logs = torch.addmm(shifts, votes, mixing)
        most = logs.amax(-1, True)
        softened = ((logs - most) * (4 / float(reach[0]))).exp().sum(-1, True).log() * float(
            reach[0] / 4
        )
        return (most + softened).minimum(shifts.new_full((1,), 60.0)).exp()

    typical = float(score(votes).median())
    return lambda votes: score(votes) / typical


def _with_tails(
    votes: Tensor, mixing: Tensor, shifts: Tensor, reach: Tensor
) -> tuple[Tensor, Tensor]:
    """Add routes by which the joint verdict and the worst cell rank as the longest tail does.

    Rare levels give the first judge a long tail, and with it all the first places.
    """
    levels, routes = votes.new_tensor([0.95, 0.995]), torch.addmm(shifts, votes, mixing)
    (near, far), (lows, highs) = routes.amax(1).quantile(levels), routes[:, ::2].quantile(levels, 0)
    slopes = ((far - near) / (highs - lows).clamp(min=reach / 4)).clamp(min=1)
    added = mixing[:, ::2] * slopes, (shifts[::2] - highs) * slopes + far
    return torch.cat([mixing, added[0]], 1), torch.cat([shifts, added[1]])


def threshold(scores: Array, contamination: float) -> float:
    """Return a limit that no score is close to, so that rounding decides no verdict. Ties pass."""
    ordered = np.sort(scores).astype(float)
    last = min(round(contamination * len(ordered)), len(ordered) - 1)
    clear = np.flatnonzero(np.diff(ordered[: last + 1]) > 2e-4 * np.abs(ordered[:last]))
    return float(ordered[clear[-1] : clear[-1] + 2].mean() if len(clear) else 1.01 * ordered[0])
