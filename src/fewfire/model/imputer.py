"""A model that guesses missing cells from the others."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from torch import Generator, Tensor

from fewfire.data.layout import as_array
from fewfire.data.moments import has_gaps
from fewfire.io.matrices import Array, as_tensor
from fewfire.model.model import Model
from fewfire.network.activations import ACTIVATIONS
from fewfire.network.feeds import Examples, Feed, Hiding
from fewfire.network.formula import Formula, record
from fewfire.network.initial import random_perceptron
from fewfire.network.network import Network
from fewfire.spec import Spec

#: Each cell also enters as sines and cosines of these frequencies, which let the network follow
#: sharp changes as trees can. Rows wider than NARROW have enough inputs without them.
FREQUENCIES, NARROW = [1.0, 2.5, 6.0], 128


def frequencies(width: int) -> list[float]:
    return FREQUENCIES if width <= NARROW else []


class Imputer(Model):
    #: From scaled rows to ``guess``, a scaled value for each cell.
    formula: Formula

    @classmethod
    def random_network(cls, spec: Spec, generator: Generator) -> Network:
        return random_perceptron([*spec.widths], ACTIVATIONS[spec.activation], spec.like, generator)

    def feed(self, like: Tensor) -> Feed:
        mean = as_tensor(self.schema.scaling.mean).to(like)
        return Hiding(self.noise(like), mean, frequencies(self.schema.width))

    def trained(self, network: Network) -> Self:
        low, high = map(as_tensor, (self.schema.scaling.low, self.schema.scaling.high))

        def guess(rows: Tensor) -> dict[str, Tensor]:
            inputs = self.feed(low)(Examples(rows, rows), None).inputs
            return {"guess": self.loss.predict(network.formula(inputs)).maximum(low).minimum(high)}

        return replace(self, network=network, formula=record(guess))

    def outputs(self, x: Tensor) -> dict[str, Tensor]:
        decode = self.schema.scaling.decoder(self.network.like.double())
        guess = decode(self.formula.inlined(self.scaled(x))["guess"])
        return {"filled": torch.where(x.isnan(), guess, x)}

    def notes(self) -> dict[str, Any]:
        mean = self.schema.scaling.mean.tolist()
        return {"frequencies": frequencies(self.schema.width), "mean": mean}

    def fill(self, X: Any) -> Any:
        job = self.inference(X := self.schema.layout.intake(X))
        like = job.network.like
        formula, decode = self.formula.to(like), self.schema.scaling.decoder(like)
        guesses = job.map(lambda rows: decode(formula(rows)["guess"] if has_gaps(rows) else rows))
        given = as_array(job.matrix)
        gaps = np.isnan(given)
        return self.schema.layout.like(X, np.where(gaps, guesses, given), gaps)

    def gaps(self, X: Any) -> Array:
        gaps = np.isnan(as_array(self.schema.matrix(X)))
        return self.schema.layout.by_column(gaps.astype(np.float16)) > 0
