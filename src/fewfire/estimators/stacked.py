"""Autoencoders trained one on the codes of another, then as a whole."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils import check_random_state

from fewfire import settings
from fewfire.errors import FewfireError
from fewfire.estimators import hardware
from fewfire.estimators.autoencoder import Autoencoder, DenoisingAutoencoder
from fewfire.estimators.reconstructing import Reconstructor
from fewfire.estimators.stages import Stage, part
from fewfire.estimators.training import Run
from fewfire.io.atomic import PathLike
from fewfire.io.matrices import Matrix, is_double
from fewfire.rules import COUNT

FINE_TUNING_RATE = 2e-3


class _AtAnyDepth:
    """Outside scikit-learn's mixins, whose wrapper would give other depths the last one's names."""

    def transform(self: Any, X: Any, depth: int | None = None) -> Any:
        """Return the codes of the first ``depth`` autoencoders; by default, of all."""
        if depth is None:
            return Reconstructor.transform(self, X)
        job = self._inference(X)
        if not COUNT.accepts(depth) or depth > len(self.layers_):
            raise FewfireError(f"depth must be from 1 to {len(self.layers_)}, not {depth!r}.")
        return self._codes(job, sum(layer.depth_ for layer in self.layers_[:depth]))


@settings.documented
class StackedAutoencoder(settings.StackSettings, _AtAnyDepth, Reconstructor):
    """Train each autoencoder on the clean codes of the one before, then the unrolled whole.

    Fine-tuning minimises the first layer's loss, under its noise, through the whole network,
    with the last layer's sparsity on the code and no weight decay. Tied weights are untied.

    {parameters}

    Attributes
    ----------
    layers_ : list of Autoencoder
        The autoencoders as greedy training left them.
    coefs_, intercepts_ : list of ndarray
        The unrolled network, with the scaling between layers folded in.
    history_ : dict of lists
        The course of fine-tuning; without it, of the last layer's training.

    Examples
    --------
    >>> import fewfire as ff
    >>> from sklearn.datasets import load_digits
    >>> X = load_digits().data / 16
    >>> layers = [ff.SparseAutoencoder(hidden=48), ff.Autoencoder(hidden=8)]
    >>> stack = ff.StackedAutoencoder(layers, random_state=0).fit(X)
    >>> stack.transform(X).shape, stack.transform(X, depth=1).shape
    ((1797, 8), (1797, 48))
    """

    layers_: list[Autoencoder]

    def fit(self, X: Any, y: Any = None, *, checkpoint: PathLike | Stage | None = None) -> Self:
        """Train on the rows of ``X``. ``checkpoint`` is a folder to save to and resume from."""
        return self._fit(X, checkpoint)

    def _fit(self, X: Any, checkpoint: PathLike | Stage | None, train: bool = True) -> Self:
        with self._fitting():
            random = check_random_state(self.random_state)
            layers = [self._child(layer, random.randint(2**31)) for layer in self._templates()]
            stage = Stage.of(checkpoint, self, lambda: [self._intake(X)])
            codes = X
            try:
                for index, layer in enumerate(layers):
                    codes = layers[index - 1]._plain_codes(codes) if index else codes
                    layer._fit(codes, part(stage, f"layer{index + 1}"), train)
            finally:
                self._unroll([layer for layer in layers if layer.__sklearn_is_fitted__()])
            del codes
            if train and self.fine_tune:
                self._tune(X, part(stage, "whole"))
        return self

    def _intake(self, X: Any) -> Matrix:
        return (
            self._matrix(X)
            if self.__sklearn_is_fitted__()
            else clone(self._templates()[0])._take_in(X)
        )

    def _templates(self) -> list[Autoencoder]:
        if self.layers is None:
            return [DenoisingAutoencoder(), DenoisingAutoencoder()]
        layers = list(self.layers) if isinstance(self.layers, list | tuple) else []
        if not layers or not all(isinstance(layer, Autoencoder) for layer in layers):
            raise FewfireError(f"layers must be a list of autoencoders, not {self.layers!r}.")
        for layer in layers:  # Now, and not after the layers before it have trained.
            layer._check_parameters()
        return layers

    def _unroll(self, layers: list[Autoencoder]) -> None:
        if not layers:
            return
        first, last = layers[0], layers[-1]
        encoder, decoder = first.weights_[: first.depth_], first.weights_[first.depth_ :]
        for layer in layers[1:]:
            head, *inward = layer.weights_[: layer.depth_]
            *outward, tail = layer.weights_[layer.depth_ :]
            encoder += [head.after_scaling(layer.scaling_), *inward]
            restored = [*outward, replace(tail, activation=layer.output_)]
            decoder = [*restored, decoder[0].after_unscaling(layer.scaling_), *decoder[1:]]
        self._adopt_inputs(first)
        self.layers_, self.weights_, self.depth_ = layers, encoder + decoder, len(encoder)
        names = "sparsity", "sparsity_target", "sparsity_weight"
        sparsity = {name: getattr(last.recipe_, name) for name in names}
        self.recipe_ = replace(first.recipe_, weight_decay=0.0, **sparsity)
        self.history_ = getattr(last, "history_", {})
        self.n_iter_, self.solver_ = getattr(last, "n_iter_", 0), getattr(last, "solver_", "")

    def _tune(self, X: Any, stage: Stage | None) -> None:
        matrix = self._matrix(X)
        run = Run(self, matrix, sum(np.size(coef) for coef in self.coefs_), stage)
        with hardware.computing_on(run.device):
            rows = run.rows(matrix)
            rows.prepare = self.scaling_.encoder(run.dtype, run.device)
            network = self._network(run.dtype, run.device, training=True)
            objective = self.recipe_.objective(network, self.scaling_)
            objective = run.centred(objective, rows, n_trained=len(network.layers))
            plan = settings.AutoencoderSettings(
                solver="soap", max_iter=self.max_iter, learning_rate=FINE_TUNING_RATE
            )
            self._train(run.loop(objective, rows, plan, "Fine-tuning"), rows, is_double(matrix))
