"""What every model is, and what every one with a code can do."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Protocol, Self, runtime_checkable

import numpy as np
import torch
from torch import Generator, Tensor

from fewfire.data.moments import has_gaps
from fewfire.data.schema import Schema, device_of
from fewfire.errors import FewfireError
from fewfire.io.matrices import Array, Matrix, as_tensor, is_double, type_name
from fewfire.machine import hardware
from fewfire.model.inference import Inference
from fewfire.network.feeds import Feed, fill_gaps
from fewfire.network.formula import Formula
from fewfire.network.losses import Loss, row_loss
from fewfire.network.nesting import Nested
from fewfire.network.network import Network
from fewfire.network.noise import NOISES, Noise
from fewfire.network.objective import Objective
from fewfire.network.penalties import PENALTIES
from fewfire.network.sparse.code import SparseCode, dense
from fewfire.network.terms import Error, Sparsity, Term, WeightDecay
from fewfire.rules import COUNT
from fewfire.settings import RunSettings
from fewfire.spec import Spec

#: Beyond this, float32 holds whole numbers too coarsely to compute with.
LARGE_INTEGER = 2**20
#: For more rows than this a formula runs in float32, in which it was fitted, at twice the speed.
MANY_ROWS = 20_000


class TopExamples(NamedTuple):
    """Units × n, strongest first. Where a top-k unit fired on fewer rows, the row is −1."""

    rows: Array
    activations: Array


@runtime_checkable
class Fitted(Protocol):
    """A model, or an estimator that holds one."""

    def as_model(self) -> Model: ...


@dataclass(eq=False, repr=False)
class Model(ABC):
    schema: Schema
    spec: Spec
    #: On the CPU, with no centres and no ties.
    network: Network
    history: dict[str, list[float]] = field(default_factory=dict)
    n_iter: int = 0
    solver: str = ""
    #: The models that this one was built from: a stack's layers, or a classifier's encoder.
    parts: list[Model] = field(default_factory=list)
    #: What the model says of scaled rows, if that is more than the network's output.
    formula: Formula | None = None
    #: A detector's: rows that score lower are outliers.
    threshold: float | None = None
    #: An imputer's: for each column its checked cells, its error on them, and the trivial error.
    checks: Array | None = None
    #: What a model of pictures of any size knows of them. Each such kind says what.
    pictures: dict[str, Any] = field(default_factory=dict)
    #: The solver's state after an open-ended run, for the next one. It is not saved.
    momentum: Any = None
    #: Whether the model is worthless if its code is the same for every row.
    rests_on_code: ClassVar[bool] = True
    #: Whether it takes pictures of any size, and not rows that its schema describes.
    takes_any_size: ClassVar[bool] = False

    def __post_init__(self) -> None:
        #: The network, scaling and formula, ready in each type and place that was asked for.
        self.copies: dict[tuple[Any, ...], Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"copies": {}}

    def __repr__(self) -> str:
        return f"a trained {self.settings.kind}"

    def as_model(self) -> Self:
        return self

    @property
    def settings(self) -> RunSettings:
        return self.spec.settings

    def with_settings(self, settings: RunSettings) -> Self:
        return replace(self, spec=replace(self.spec, settings=settings))

    @classmethod
    def random_network(cls, spec: Spec, generator: Generator) -> Network:
        """Return the network that training starts from."""
        raise NotImplementedError

    def objective(self, network: Network) -> Objective:
        spec = self.spec
        terms: list[Term] = [Error(self.loss), WeightDecay(spec.weight_decay)]
        terms += [Nested(self.loss, spec.nested, network)] if spec.nested else []
        if spec.sparsity in PENALTIES:
            units: Any = network.code_layer.activation
            penalty = PENALTIES[spec.sparsity](spec.sparsity_weight, spec.sparsity_target, units)
            terms.append(Sparsity(penalty, network))
        return Objective(network, terms, self.feed(network.like), spec.dropout)

    @property
    def loss(self) -> Loss:
        spec, scaling = self.spec, self.schema.scaling
        return row_loss(spec.loss, spec.output, scaling.n_numbers, scaling.category_sizes)

    def feed(self, like: Tensor) -> Feed:
        scaling = self.schema.scaling
        return Feed(
            self.noise(like), as_tensor(scaling.mean).to(like) if scaling.has_gaps else None
        )

    def noise(self, like: Tensor) -> Noise | None:
        if self.spec.noise is None:
            return None
        scaling = self.schema.scaling
        low, high = (as_tensor(limit).to(like) for limit in (scaling.low, scaling.high))
        sources = as_tensor(scaling.sources).to(like.device) if scaling.category_sizes else None
        return NOISES[self.spec.noise](self.spec.noise_level, low, high, sources)

    @abstractmethod
    def outputs(self, x: Tensor) -> dict[str, Tensor]:
        """Return all that the model says of a matrix, by operations that a `Formula` can record."""

    @property
    def input_shape(self) -> list[Any]:
        """The shape of one example that `outputs` takes; a name stands for any length."""
        return [len(self.schema.layout.learnt)]

    def notes(self) -> dict[str, Any]:
        """Return what else another tool needs in order to use the layers."""
        return {}

    def facts(self) -> dict[str, str] | None:
        """Return what to say in place of the layers and their training, if they tell little."""
        return None

    def scaled(self, x: Tensor) -> Tensor:
        return self.schema.scaling.encoder(self.network.like.double())(x)

    def code_formula(self, x: Tensor) -> Tensor:
        filled = fill_gaps(self.scaled(x), as_tensor(self.schema.scaling.mean))
        return self.network.formula(filled, 0, self.network.depth)

    def inference(self, X: Any) -> Inference:
        return self.inference_on(self.schema.matrix(X))

    def device_for(self, home: torch.device, work: float) -> torch.device:
        # A model that was trained with device="cuda" still works where there is none.
        wanted = self.settings.device
        wanted = wanted if str(wanted) in ("auto", "cpu") or torch.cuda.is_available() else "cpu"
        return hardware.choose_device(wanted, home, work)

    def network_on(self, device: torch.device, dtype: torch.dtype) -> Network:
        if (dtype, device) not in self.copies:
            like = torch.empty(0, dtype=dtype, device=device)
            self.copies[dtype, device] = self.network.to(like), self.schema.scaling.encoder(like)
        return self.copies[dtype, device][0]

    def inference_on(self, matrix: Matrix) -> Inference:
        device = self.device_for(device_of(matrix), matrix.shape[0] * self.spec.n_weights)
        dtype = torch.float64 if self.needs_double(matrix) else torch.float32
        network, encode = self.network_on(device, dtype), self.copies[dtype, device][1]
        network.forget_rounding()  # A user may have written to the weights.
        return Inference(network, matrix, self.schema.scaling, encode, network.widest)

    def computed(
        self, matrix: Matrix, output: str, then: Callable[[Tensor], Tensor] = Tensor.detach
    ) -> Array:
        """Return a function of one of the formula's outputs, for every row."""
        assert self.formula
        job = self.inference_on(matrix)
        like = job.network.like.float() if job.n_rows > MANY_ROWS else job.network.like
        if (key := (output, like.dtype, like.device)) not in self.copies:
            self.copies[key] = self.formula.only(output).to(like)
        formula = self.copies[key]
        job.widest = max(job.widest, formula.widest)

        def compute(rows: Tensor) -> Tensor:
            has_gaps(rows)
            return then(formula(rows.clamp(-1e30, 1e30).to(like))[output].to(rows))

        return job.map(compute)

    def guesses(self, matrix: Array, output: str = "guess") -> Array:
        """Return an output that is scaled rows in the user's units. Whole numbers stay whole."""
        scaling = self.schema.scaling
        rows = self.computed(matrix, output, lambda rows: scaling.decoder(rows)(rows))
        whole = np.flatnonzero(scaling.whole)
        rows[:, whole] = np.rint(rows[:, whole])
        return rows

    def needs_double(self, matrix: Matrix) -> bool:
        is_whole = type_name(matrix.dtype).endswith(("int32", "int64"))
        return is_double(matrix) or (is_whole and self.schema.scaling.largest > LARGE_INTEGER)

    @property
    def n_units(self) -> int:
        return self.network.code_layer.widths[1]

    @property
    def directions(self) -> Array:
        """Units × outputs: what one unit of each code value adds, in the user's units."""
        raise NotImplementedError

    def encode(self, X: Any, depth: int | None = None) -> Any:
        """Return the outputs of layer ``depth``: an array, or CSR for the top-k family."""
        return self._codes(self.inference(X), depth or self.network.depth, Tensor.detach)

    def encode_tamed(self, matrix: Matrix) -> Any:
        """Return the codes to learn from, for which wild cells are gaps."""
        job = self.inference_on(matrix)
        return self._codes(job, self.network.depth, self.schema.scaling.tamer(job.network.like))

    def _codes(self, job: Inference, depth: int, tame: Callable[[Tensor], Tensor]) -> Any:
        if not self.network.layers[depth - 1].k:
            return job.map(lambda rows: dense(job.code(tame(rows), depth)))
        return _as_csr(job.each(lambda rows: job.code(tame(rows), depth)))

    def top_examples(self, X: Any, n: int = 10) -> TopExamples:
        if not COUNT.accepts(n):
            raise FewfireError(f"n must be {COUNT.text}, not {n!r}.")
        job, start = self.inference(X), 0
        floor = 0 if self.network.code_layer.k else -torch.inf
        best = job.network.like.new_full((min(n, job.n_rows), self.n_units), floor)
        rows = torch.full_like(best, -1, dtype=torch.int64)
        for values in map(dense, job.each(job.code)):
            # After the first blocks, few units see a row that beats their weakest.
            units = (values.amax(0) > best[-1]).nonzero()[:, 0]
            top = torch.cat([best[:, units], values[:, units]]).topk(len(best), dim=0)
            earlier = rows[:, units].gather(0, top.indices.clamp(max=len(best) - 1))
            found = torch.where(top.indices < len(best), earlier, top.indices - len(best) + start)
            best[:, units], rows[:, units] = top.values, found.masked_fill_(top.values <= floor, -1)
            start += len(values)
        return TopExamples(rows.T.cpu().numpy(), best.T.cpu().numpy())

    def require_dense(self, consumer: str) -> None:
        if self.takes_any_size or any("size" in layer.fields() for layer in self.network.layers):
            raise FewfireError(f"{consumer} cannot hold a model of patches or convolutions.")

    def require_numbers(self, consumer: str) -> None:
        if not self.schema.layout.is_plain:
            raise FewfireError(
                f"{consumer} takes only numbers, but this model's table has categories, columns "
                "that it ignores, or markers for missing cells. Train on the numbers alone."
            )


def _as_csr(codes: Iterator[SparseCode]) -> Any:
    import scipy.sparse

    parts = []
    for code in codes:
        arrays = code.values, code.units.int(), code.row_starts.int()
        parts.append(scipy.sparse.csr_array(tuple(it.cpu().numpy() for it in arrays), code.shape))
        parts[-1].eliminate_zeros()
        parts[-1].sort_indices()
    return parts[0] if len(parts) == 1 else scipy.sparse.vstack(parts, format="csr")
