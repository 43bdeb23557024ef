"""How strongly to shrink a softmax's weights, and on which of its inputs, by cross-validation."""

import torch
from torch import Tensor

N_FOLDS = 5
#: The prior variances of a logit that are tried.
VARIANCES = [10 ** (0.75 * step - 1.5) for step in range(8)]
#: Before any label is seen, one within a factor of 10 of this is expected.
USUAL = 3
#: It is as likely that the inputs say nothing of the labels, and then this one is taken.
LEAST = 0.01
#: The held-out likelihood is divided by this. With few labels the very best choice is partly luck.
DOUBT = 4
#: The most axes of the inputs to use, and the steps of each trial. More change no choice.
MOST_AXES, N_STEPS = 300, 100


def prior_variances(blocks: list[Tensor], mixes: Tensor, targets: Tensor, usual: float) -> Tensor:
    """Return a prior variance for each block's weights.

    The blocks are centred inputs of total variance 1. Each row of ``mixes`` is a way to share a
    variance among them. The result is a posterior mean over all mixes and variances.
    """
    kernels, variances = torch.stack([it @ it.T for it in blocks]), targets.new_tensor(VARIANCES)
    trials = [_held_out(torch.tensordot(mix, kernels, 1), targets, variances) for mix in mixes]
    logits = torch.stack(trials, 1)
    telling = targets * (targets.sum(0) > 1)  # No trial can know a class's only label.
    fits = (logits.log_softmax(-1) * telling[:, None, None]).sum((0, 3))
    prior = (variances / usual).log10().square().log1p().neg().expand_as(fits).flatten()
    prior, gains = prior.log_softmax(0), (fits - fits[:, 0].mean()).flatten()
    posterior = (gains / DOUBT + prior).softmax(0).view_as(fits)
    has_signal = (gains + prior).logsumexp(0).sigmoid() if telling.any() else 1
    variance = (posterior.sum(0) @ variances.log() * has_signal).exp() * LEAST ** (1 - has_signal)
    return posterior.sum(1) @ mixes * variance


def worth(inputs: Tensor, targets: Tensor) -> float:
    """Return the held-out log likelihood of the best softmax on some inputs."""
    centred = inputs - inputs.mean(0)
    kernel = centred @ centred.T
    logits = _held_out(
        kernel / (kernel.diagonal().mean() + 1e-30), targets, targets.new_tensor(VARIANCES)
    )
    return float((logits.log_softmax(-1) * targets[:, None]).sum((0, 2)).max())


def folds_of(labels: Tensor) -> Tensor:
    """Return each row's fold. Every class is spread over them."""
    return labels.argsort(stable=True).argsort() % N_FOLDS


def _held_out(kernel: Tensor, targets: Tensor, variances: Tensor) -> Tensor:
    """Return rows × variances × classes: the logits of softmaxes that never saw the row's fold.

    All are fitted at once, by Nesterov's method under Böhning's bound on the curvature, which is
    diagonal in the kernel's axes.
    """
    (n_rows, n_classes), folds = targets.shape, folds_of(targets.argmax(1))
    sizes, axes = torch.linalg.eigh(kernel)
    kept = sizes > max(1e-6 * float(sizes[-1]), float(sizes[-MOST_AXES:][0]) - 1e-12, 0)
    inputs = torch.cat([axes[:, kept] * sizes[kept].sqrt(), kernel.new_ones(n_rows, 1)], 1)
    ridge = (1 / variances).repeat(N_FOLDS).expand(inputs.shape[1], n_classes, -1).clone()
    ridge[-1] = 0.01
    rates = 1 / (inputs.square().sum(0)[:, None, None] / 2 + ridge)
    is_seen = folds[:, None] != torch.arange(N_FOLDS, device=folds.device)
    counts = is_seen.repeat_interleave(len(variances), 1)[:, None].to(kernel)

    def logits(weights: Tensor) -> Tensor:
        return (inputs @ weights.flatten(1)).view(n_rows, n_classes, -1)

    weights = earlier = torch.zeros_like(ridge)
    for step in range(N_STEPS):
        ahead = weights.lerp(earlier, -step / (step + 3))
        errors = logits(ahead).softmax(1).sub_(targets[..., None]).mul_(counts)
        gradient = (inputs.T @ errors.flatten(1)).view_as(ahead).addcmul_(ridge, ahead)
        weights, earlier = ahead.addcmul_(rates, gradient, value=-1), weights
    every = logits(weights).view(n_rows, n_classes, N_FOLDS, -1)
    return every[torch.arange(n_rows, device=folds.device), :, folds].mT
