"""The autoencoder, and its sparse and denoising presets."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, repeat
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils.metaestimators import available_if
from torch import Tensor

from fewfire import settings
from fewfire.errors import FewfireError
from fewfire.estimators import choices, hardware
from fewfire.estimators.reconstructing import Reconstructor
from fewfire.estimators.scaling import Moments
from fewfire.estimators.stages import Stage
from fewfire.estimators.training import Run
from fewfire.io.atomic import PathLike
from fewfire.io.matrices import Matrix, as_tensor, is_double
from fewfire.network.activations import ACTIVATIONS
from fewfire.network.initial import random_autoencoder
from fewfire.network.network import Network
from fewfire.network.objective import Objective
from fewfire.network.selection import SELECTIONS
from fewfire.rules import COUNT
from fewfire.solvers import dictionary
from fewfire.solvers.minibatch import Minibatch
from fewfire.solvers.ranks import Ranks
from fewfire.solvers.rows import Rows, Source, Stream


def _trains_by_minibatch(model: "Autoencoder") -> bool:
    if model.solver == "lbfgs":
        raise AttributeError("solver='lbfgs' needs all rows at once: use fit, or solver='soap'.")
    return True


@settings.documented
class Autoencoder(settings.AutoencoderSettings, Reconstructor):
    """Learn a code from which each row can be reconstructed.

    Takes arrays, stacks of images, DataFrames, SciPy sparse matrices, tensors and memory maps.

    {parameters}

    Attributes
    ----------
    coefs_, intercepts_ : list of ndarray
        The layers, encoder first, each matrix inputs × outputs.
    components_ : ndarray of shape (units, inputs)
        The first layer's filters.
    scaling_ : Scaling
        The network sees ``(X - scaling_.offset) / scaling_.spread``.
    history_ : dict of lists
        The objective and its terms at each iteration or epoch.
    n_iter_, solver_, hidden_, activation_, output_, k_, scale_, weight_decay_, ...
        What was used, wherever the parameter may be "auto".

    Examples
    --------
    >>> import fewfire as ff
    >>> from sklearn.datasets import load_digits
    >>> X = load_digits().data / 16
    >>> model = ff.Autoencoder(hidden=16, random_state=0).fit(X)
    >>> model.transform(X).shape
    (1797, 16)
    >>> model.score(X) > 0.85
    True
    """

    moments_: Moments

    def fit(self, X: Any, y: Any = None, *, checkpoint: PathLike | Stage | None = None) -> Self:
        """Train on the rows of ``X``; NaN marks a missing cell, and ``y`` is ignored.

        With ``checkpoint``, a folder, the run is saved there at intervals, and the same call
        carries on from it.
        """
        return self._fit(X, checkpoint)

    @available_if(_trains_by_minibatch)
    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Train for one more pass over ``X``. The scaling follows all rows seen so far."""
        with self._fitting(afresh=not self.__sklearn_is_fitted__()):
            matrix = self._matrix(X) if self.__sklearn_is_fitted__() else self._take_in(X)
            run, network, state = getattr(self, "_continuation_", None) or (
                self._run(matrix),
                None,
                None,
            )
            history, n_iter = getattr(self, "history_", {}), getattr(self, "n_iter_", 0)
            once = settings.chosen(self, solver="adam", batch_size=256)
            once.max_iter, once.early_stopping, once.tol = 1, False, "auto"
            with hardware.computing_on(run.device):
                rows = run.rows(matrix)
                rows.prepare = self._observe(run, rows, is_final=False)
                objective = self._objective(run, rows, network)
                loop = run.loop(objective, rows, once, dictionary=self._is_dictionary)
                assert isinstance(loop.solver, Minibatch)
                loop.solver.carry_on(state)
                self._train(loop, rows, is_double(matrix))
            self.history_ = {
                name: history.get(name, []) + new for name, new in self.history_.items()
            }
            self.n_iter_ = n_iter + 1
            self._continuation_ = run, objective.network, loop.solver.state
        return self

    def fit_stream(self, batches: Iterable[Any], n_rows: int | None = None) -> Self:
        """Train on an iterable of arrays or tensors, such as a DataLoader or a generator.

        Of a tuple or list of tensors the first is used. Given ``n_rows``, the rows in one pass,
        the learning rate decays towards the end. ``max_iter`` above 1 needs an iterable that can
        be gone through again.
        """
        with self._fitting():
            self._check_streamable(batches, n_rows)
            rest = _chunks(batches)
            head = next(rest, None)
            if head is None:
                raise FewfireError("The stream is empty.")
            matrix = self._take_in(head)
            run = self._run(matrix, n_rows=n_rows or 1_000_000)
            passes = chain([chain([head], rest)], map(_chunks, repeat(batches)))

            def next_pass() -> Iterator[Tensor]:
                return (as_tensor(self._matrix(chunk)[:]) for chunk in next(passes))

            def observe(window: Rows) -> Callable[[Tensor], Tensor]:
                # Several processes' windows do not fall together, so they pool only the first.
                if run.ranks.size > 1 and hasattr(self, "moments_"):
                    return self.scaling_.encoder(run.dtype, run.device)
                return self._observe(run, window, is_final=False)

            with hardware.computing_on(run.device):
                stream = Stream(next_pass, run.device, observe)
                objective = self._objective(run, stream, gaps=not self._is_dictionary)
                loop = run.loop(
                    objective, stream, self, dictionary=self._is_dictionary, n_rows=n_rows
                )
                self._train(loop, stream, is_double(matrix))
        return self

    def _fit(self, X: Any, checkpoint: PathLike | Stage | None, train: bool = True) -> Self:
        with self._fitting():
            matrix = self._take_in(X)
            run = self._run(matrix, Stage.of(checkpoint, self, lambda: [matrix]))
            with hardware.computing_on(run.device):
                rows = run.rows(matrix)
                rows.prepare = self._observe(run, rows, is_final=True)
                objective = self._objective(run, rows)
                if train:
                    loop = run.loop(objective, rows, self, dictionary=self._is_dictionary)
                    self._train(loop, rows, is_double(matrix))
                else:
                    self._keep(objective, rows, is_double(matrix))
        return self

    def _check_parameters(self) -> None:
        super()._check_parameters()
        choices.check_combination(self)

    def _intake(self, X: Any) -> Matrix:
        """Return the matrix that training on ``X`` would use, and leave this model as it is."""
        return self._matrix(X) if self.__sklearn_is_fitted__() else clone(self)._take_in(X)

    def _take_in(self, X: Any) -> Matrix:
        """Take in the first data, and decide what its shape decides."""
        matrix = self._first_matrix(X, self)
        width = self._width(matrix)
        ranks = Ranks.join()
        self.activation_ = choices.activation(self)
        self.hidden_ = choices.hidden(self, width, ranks.count(matrix.shape[0]) // ranks.size)
        self.k_ = choices.active_units(self, width, self.hidden_[-1])
        return matrix

    def _run(self, matrix: Matrix, stage: Stage | None = None, n_rows: int | None = None) -> Run:
        return Run(
            self, matrix, choices.n_weights(self._width(matrix), self.hidden_), stage, n_rows
        )

    @property
    def _is_dictionary(self) -> bool:
        return choices.is_dictionary(self, self.scaling_.width, self.hidden_[-1])

    def _observe(self, run: Run, rows: Rows, is_final: bool) -> Callable[[Tensor], Tensor]:
        """Add rows to the statistics, decide what those decide, and return the scaling function."""
        moments, width = Moments.of(rows.in_order(), run.ranks), self._width(rows.matrix)
        known = settings.chosen(self)
        if hasattr(self, "moments_"):
            moments, known.output = self.moments_.merged(moments), self.output_
        wide = choices.is_dictionary(self, width, self.hidden_[-1])
        self.moments_ = moments
        self.scaling_ = choices.scaling(known, moments, rows.matrix, self.columns_, wide)
        self.recipe_ = choices.recipe(known, self.scaling_, is_final, wide)
        return self.scaling_.encoder(run.dtype, run.device)

    def _objective(
        self, run: Run, source: Source, network: Network | None = None, gaps: bool = False
    ) -> Objective:
        """Return the objective of ``network``, else of the fitted weights, else of random ones."""
        if network:
            return run.pooled(self.recipe_.objective(network, self.scaling_))
        selection = None
        if self.sparsity in SELECTIONS:
            selection = SELECTIONS[self.sparsity](self.k_, run.like.new_zeros(self.hidden_[-1]))
        widths, activation = [self.scaling_.width, *self.hidden_], ACTIVATIONS[self.activation_]
        network = random_autoencoder(
            widths, activation, selection, self.tied, run.like, run.generator()
        )
        trained = getattr(self, "weights_", [])
        for weights, layer in zip(trained, network.layers, strict=False):
            weights.copy_to(layer)
        objective = self.recipe_.objective(network, self.scaling_, gaps)
        objective = run.centred(objective, source, len(trained))
        if self._is_dictionary and network.depth == 1 and not trained:
            dictionary.seed(objective, source, run.generator(), run.ranks)
        return objective

    def _check_streamable(self, batches: Iterable[Any], n_rows: int | None) -> None:
        if self.solver == "lbfgs" or self.early_stopping:
            setting = "solver='lbfgs'" if self.solver == "lbfgs" else "early_stopping=True"
            raise FewfireError(f"fit_stream cannot be used with {setting}, which needs all rows.")
        if isinstance(batches, Iterator) and choices.unless_auto(self.max_iter, 1) > 1:
            raise FewfireError(
                f"max_iter={self.max_iter} needs that many passes, but a generator can be read "
                "only once. Pass a list or a DataLoader, or leave max_iter at 'auto'."
            )
        if n_rows is not None and not COUNT.accepts(n_rows):
            raise FewfireError(f"n_rows must be {COUNT.text}, not {n_rows!r}.")

    scale_ = property(lambda self: self.scaling_.method)
    output_ = property(lambda self: self.recipe_.output)
    weight_decay_ = property(lambda self: self.recipe_.weight_decay)
    sparsity_weight_ = property(lambda self: self.recipe_.sparsity_weight)
    noise_level_ = property(lambda self: self.recipe_.noise_level)


def _chunks(batches: Iterable[Any]) -> Iterator[Any]:
    for batch in batches:
        chunk = (
            batch[0]
            if isinstance(batch, tuple | list) and hasattr(batch[0], "shape") and batch[0].ndim > 1
            else batch
        )
        if np.shape(chunk)[0]:
            yield chunk


@settings.documented
class SparseAutoencoder(settings.SparseSettings, Autoencoder):
    """An `Autoencoder` whose code is sparse: by default, sigmoid units under a KL penalty.

    {parameters}

    Examples
    --------
    >>> import fewfire as ff
    >>> from sklearn.datasets import load_digits
    >>> X = load_digits().data / 16
    >>> model = ff.SparseAutoencoder(hidden=64, sparsity_target=0.05, random_state=0).fit(X)
    >>> round(float(model.transform(X).mean()), 2)
    0.05
    """


@settings.documented
class DenoisingAutoencoder(settings.DenoisingSettings, Autoencoder):
    """An `Autoencoder` that learns to restore corrupted rows: by default, from Gaussian noise.

    {parameters}

    Examples
    --------
    >>> import fewfire as ff
    >>> from sklearn.datasets import load_digits
    >>> X = load_digits().data / 16
    >>> model = ff.DenoisingAutoencoder(noise_level=0.3, random_state=0).fit(X)
    >>> noisy = model.corrupt(X)
    >>> bool(abs(model.reconstruct(noisy) - X).mean() < abs(noisy - X).mean() / 2)
    True
    """
