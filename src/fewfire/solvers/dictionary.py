"""Training a wide sparse code: decoder rows that keep their norms, and no dead units."""

import math
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Generator, Tensor
from torch.nn.functional import normalize

from fewfire.data.rows import Source
from fewfire.network.layers import row_norms
from fewfire.network.network import Network, Trace
from fewfire.network.objective import Evaluation, Objective
from fewfire.network.sparse.acceleration import kernels_for
from fewfire.network.sparse.code import dense
from fewfire.solvers.minibatch import Minibatch, MinibatchState
from fewfire.solvers.seeding import seed, seed_pairs, set_norms
from fewfire.solvers.updates import Adam, Sgd, Soap
from fewfire.spec import NEGLIGIBLE_RATE, Spec

#: A unit is revived if it stays silent while the average unit fires this many times.
PATIENCE = 300
#: With few rows for each unit, a top-k run that is longer than both only learns them by heart.
USEFUL_EPOCHS, USEFUL_STEPS = 15, 250


@dataclass
class DictionaryAdam(Adam):
    """Adam where most units see a gradient only now and then."""

    #: A multiple of the learning rate for each parameter.
    factors: list[float] = field(default_factory=list)

    betas = (0.7, 0.97)

    def step(self, network: Network, gradients: list[Tensor], rate: Tensor) -> None:
        self.count.add_(1)
        for index, factor in enumerate(self.factors):
            self._adam(network.parameters, gradients, rate * factor, slice(index, index + 1))


class DictionarySolver(Minibatch):
    """Holds each decoder row at the norm that it starts with, and revives dead units.

    That norm is 1, unless the dictionary comes from another tool.
    """

    n_steps, many_rows, warming, cooling = 1700, 1_000_000, 0.01, 0.7
    counts_always = True

    @classmethod
    def defaults(cls, spec: Spec, n_rows: int | None) -> dict[str, Any]:
        """A step has a cost for each unit, so batches grow while an epoch keeps 400 of them."""
        found = super().defaults(spec, n_rows)
        size = spec.batch_size or max(found["batch_size"], min((n_rows or 0) // 400, 1024))
        if spec.k and n_rows:
            useful = max(
                USEFUL_EPOCHS, 2 * n_rows // spec.hidden[-1], USEFUL_STEPS * size // n_rows
            )
            found["max_iter"] = min(found["max_iter"], useful)
        return found | {"batch_size": size, "learning_rate": cls.default_rate(spec, size)}

    @classmethod
    def default_rate(cls, spec: Spec, batch_size: int) -> float:
        return min(6e-3, 3e-3 * math.sqrt(8 * batch_size / max(spec.widths)))

    @classmethod
    def suit(cls, objective: Objective, source: Source, generator: Generator) -> None:
        if objective.network.depth == 1:
            seed(objective, source, generator)
        set_norms(objective.network, 1)

    def __init__(self, objective: Objective, *job: Any) -> None:
        self._decoder = objective.network.layers[objective.network.depth]
        norms = row_norms(self._decoder)
        self._norms = 1.0 if torch.allclose(norms, torch.ones_like(norms), 1e-4) else norms
        super().__init__(objective, *job)
        for layer in self.network.selecting:
            layer.is_hasty = self.spec.precision == "auto"
        # How often each unit has fired: here in this stretch, and anywhere since the last revival.
        self._firings = torch.zeros_like(norms)
        self.state.memory.append(torch.zeros_like(norms))

    def _count(self, firings: Tensor) -> None:
        super()._count(firings)
        self._firings += firings

    def _descend(self, result: Evaluation) -> None:
        self._move(result.gradients)

    def _move(self, gradients: list[Tensor]) -> None:
        self.state.update.step(self.network, gradients, self._rate)
        set_norms(self.network, self._norms)

    def _tend(self, is_sound: bool) -> None:
        firings = self.state.memory[-1]
        if is_sound:
            firings += self.ranks.total([self._firings])[0]
        self._firings.zero_()
        # A revived unit must be able to settle.
        can_settle = (self.progress or 0) < 0.8 and self.spec.learning_rate > NEGLIGIBLE_RATE
        if float(firings.mean()) >= PATIENCE and can_settle:
            self._revive(firings)
            firings.zero_()

    def _cues(self, trace: Trace, residuals: Tensor) -> Tensor:
        """Return what a unit that is to mend each row should look for."""
        return residuals

    def _revive(self, firings: Tensor) -> None:
        """Point dead units at what is missing from a sample's worst reconstructions."""
        encoder, ranks = self.network.code_layer, self.ranks
        before = self._evaluate_sample()
        residuals = -dense(before.trace.errors[self.network.depth])
        dead = (firings == 0).nonzero()[: ranks.count(len(residuals) * ranks.leads) // 2, 0]
        if not len(dead):
            return
        cues = self._cues(before.trace, residuals)
        pairs = [it.new_empty(len(dead), it.shape[1]) for it in (cues, residuals)]
        if ranks.leads:
            badness = torch.linalg.vector_norm(residuals / residuals.abs().mean(), dim=1) ** 4
            odds = badness.nan_to_num_(0, 0) + 1e-20
            worst = torch.multinomial(odds, len(dead), generator=self.generator)
            pairs = [cues[worst], residuals[worst]]
        filters, atoms = (ranks.from_leader(normalize(it, dim=1, eps=1e-30)) for it in pairs)
        encoder.weight.T[dead] = filters * torch.linalg.vector_norm(encoder.weight, dim=0).mean()
        self._decoder.weight[dead] = atoms
        encoder.bias[dead] = 0
        set_norms(self.network, self._norms)
        # New units displace better ones at first. A run that may end at any step can bear none.
        limit = before.objective * (1.02 if self.spec.open_ended else 2)
        for _ in range(12):
            if self._evaluate_sample().objective <= limit:
                break
            encoder.weight.T[dead] *= 0.7


class DictionarySoap(DictionarySolver):
    name, rule = "soap", Soap


class DictionarySgd(DictionarySolver):
    name, rule = "sgd", Sgd


class DictionaryDescent(DictionarySolver):
    """Adam, with a rate for each parameter that suits its size."""

    rule = DictionaryAdam

    def carry_on(self, earlier: MinibatchState) -> None:
        factors = self.state.update.factors
        super().carry_on(earlier)
        self.state.update.factors = factors

    def _update_rule(self) -> Sgd:
        """A filter's step moves its unit in proportion to the rows' norm; so must its bias's."""
        rows, encoder = self._sample(), self.network.code_layer
        inputs = dense(self.objective.block(rows).operand).to(self.network.dtype)
        squares = float(self.ranks.total([inputs.square().sum()])[0])
        row_norm = math.sqrt(squares / self.ranks.count(len(rows))) or 1.0
        size = float(torch.as_tensor(self._norms).median()) or 1.0
        special = {
            id(self._decoder.matrix): 2 * size,
            id(encoder.matrix): 1.1 / size,
            id(self._decoder.bias): 0.3,
        }
        special[id(encoder.bias)] = 1.6 * row_norm / size
        rule = self.rule.start(self.network)
        assert isinstance(rule, DictionaryAdam)
        rule.factors = [special.get(id(parameter), 1.0) for parameter in self.network.parameters]
        return rule

    def _move(self, gradients: list[Tensor]) -> None:
        """On a GPU, one kernel takes the step and puts the decoder's rows back to unit norm."""
        rule, atoms = self.state.update, self._decoder.matrix
        kernels = kernels_for(atoms, torch.float32)
        if not kernels or self._decoder.transposed or isinstance(self._norms, Tensor):
            super()._move(gradients)
            return
        rule.count.add_(1)
        contiguous = [gradient.contiguous() for gradient in gradients]
        for *tensors, factor in zip(
            self.network.parameters, contiguous, *rule.moments, rule.factors, strict=True
        ):
            kernels.adam(tensors, rule.count, self._rate, factor, rule.betas, tensors[0] is atoms)


class TranscoderAdam(DictionaryAdam):
    """The units that fire change quickly, so old gradients are worth still less."""

    betas = (0.4, 0.97)


class TranscoderDescent(DictionaryDescent):
    rule = TranscoderAdam

    @classmethod
    def suit(cls, objective: Objective, source: Source, generator: Generator) -> None:
        seed_pairs(objective, source, generator)

    def _update_rule(self) -> Sgd:
        """The skip starts near its best, and every row moves it. So it takes smaller steps."""
        rule: Any = super()._update_rule()
        if bypass := self.network.bypass:
            rule.factors[self.network.slot(bypass.matrix)] = 0.4
            rule.factors[self.network.slot(bypass.bias)] = 0.0
        return rule

    def _cues(self, trace: Trace, residuals: Tensor) -> Tensor:
        return dense(trace.operands[0])
