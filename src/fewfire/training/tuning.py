"""Fine-tuning a classifier, and then scaling its logits so that its probabilities are true."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Generator, Tensor

from fewfire.data.schema import Dataset
from fewfire.io.matrices import Array, as_tensor
from fewfire.machine.ranks import Ranks
from fewfire.model.model import Model
from fewfire.network.feeds import Examples, Feed
from fewfire.network.network import Network
from fewfire.network.sparse.code import dense
from fewfire.settings import AutoencoderSettings, ClassifierSettings, unless_auto
from fewfire.solvers.checkpoint import Checkpoint
from fewfire.training.resolve import planned
from fewfire.training.train import Keep, train

#: By default fine-tuning ends at the first of these: epochs, rows seen, or rows times weights.
MOST_EPOCHS, MOST_ROWS, MOST_WORK = 60, 450_000, 2e11
#: This share of each label is spread over all classes, so that no row is learnt by heart.
SMOOTHING = 0.1
#: Dropout, and smoothing, fade with the root of the number of labels from these on.
FEW_LABELS = (250, 2000)


@dataclass
class Smoothing(Feed):
    share: float = 0.0

    def __call__(self, rows: Examples, generator: Generator | None) -> Examples:
        fed = super().__call__(rows, generator)
        return replace(
            fed, targets=fed.targets * (1 - self.share) + self.share / fed.targets.shape[1]
        )


def fine_tuned(
    s: ClassifierSettings,
    model: Model,
    rows: Dataset,
    checkpoint: Checkpoint | None,
    keep: Keep = id,
) -> Model:
    n_labels, encoder = rows.count() or 1, model.parts[0].spec
    n_seen = min(MOST_ROWS, MOST_WORK / model.spec.n_weights)
    tuning = AutoencoderSettings(
        solver="adam",
        max_iter=unless_auto(s.max_iter, min(MOST_EPOCHS, math.ceil(n_seen / n_labels))),
        learning_rate=unless_auto(s.learning_rate, 3e-3),
        early_stopping=s.early_stopping,
    )
    # The encoder's noise goes on, which is worth most when labels are few.
    level = encoder.noise_level * min(1, (1000 / n_labels) ** 0.18)
    dropping, smoothing = (min(1, math.sqrt(it / n_labels)) for it in FEW_LABELS)
    most = 0.4 if min(model.spec.hidden) >= 256 else 0.2
    dropout = unless_auto(s.dropout, max(0.1, most * dropping))
    spec = replace(model.spec, noise=encoder.noise, noise_level=level, dropout=dropout)
    spec = planned(spec, tuning, rows, "Fine-tuning")
    feed = Smoothing(**vars(replace(model, spec=spec).feed(spec.like)), share=SMOOTHING * smoothing)
    return train(spec, rows, start=model, feed=feed, checkpoint=checkpoint, keep=keep)


def logits_of(model: Model, rows: Dataset) -> Tensor:
    job = model.inference_on(rows.matrix)
    tame = model.schema.scaling.tamer(job.network.like)
    return as_tensor(
        job.map(lambda block: dense(job.network.run(job.filled(tame(block)))))
    ).double()


def log_loss(logits: Tensor, labels: Array) -> Tensor:
    """Return the sum over the rows of all processes."""
    losses = torch.nn.functional.cross_entropy(logits, as_tensor(labels), reduction="sum")
    return Ranks.join().total([losses])[0]


@dataclass
class Calibration:
    """The logits z become ``factor · z + share · prior``."""

    factor: float
    share: float
    prior: Tensor

    @classmethod
    def fit(cls, logits: Tensor, labels: Array, counts: Tensor) -> Calibration:
        """Take the posterior mean, from held-out rows' logits and all labels' counts."""
        prior, factors = (counts + 0.5).log(), [0.0, *np.geomspace(0.05, 4, 30).tolist()]
        choices = [cls(it, max(0, 1 - it) * share, prior) for it in factors for share in (0, 1)]
        is_telling = counts[labels] > 1  # No trial can know a class's only label.
        logits, labels = logits[is_telling], labels[is_telling.numpy()]
        doubts = logits.new_tensor([max(it.factor, 0.2) for it in choices]).log().square()
        posterior = (
            -torch.stack([log_loss(it(logits), labels) for it in choices]) - doubts
        ).softmax(0)
        factor, share = (
            posterior @ logits.new_tensor([(it.factor, it.share) for it in choices])
        ).tolist()
        return cls(factor, share, prior)

    def __call__(self, logits: Tensor) -> Tensor:
        return self.factor * logits + self.share * self.prior

    def applied(self, model: Model) -> Model:
        *layers, last = model.network.layers
        last = last.before(self.share * self.prior, self.prior.new_tensor(self.factor))
        return replace(model, network=Network([*layers, last], model.network.depth))
