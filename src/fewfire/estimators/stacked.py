"""Autoencoders trained one on the codes of another, then as a whole."""

from typing import Any, Self

from fewfire import settings
from fewfire.errors import FewfireError
from fewfire.estimators.base import parts
from fewfire.estimators.reconstructing import Reconstructing
from fewfire.io.atomic import PathLike
from fewfire.rules import COUNT
from fewfire.solvers.history import onward
from fewfire.spec import Callback
from fewfire.training import encoder


class _AtAnyDepth:
    """Outside scikit-learn's mixins, whose wrapper would give other depths the last one's names."""

    def transform(self: Any, X: Any, depth: int | None = None) -> Any:
        """Return the codes of the first ``depth`` autoencoders; by default, of all."""
        if depth is None:
            return Reconstructing.transform(self, X)
        model = self._model_for(X)
        if not COUNT.accepts(depth) or depth > len(model.parts):
            raise FewfireError(f"depth must be from 1 to {len(model.parts)}, not {depth!r}.")
        return model.encode(X, sum(part.network.depth for part in model.parts[:depth]))


@settings.documented
class StackedAutoencoder(settings.StackSettings, _AtAnyDepth, Reconstructing):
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

    layers_ = property(parts)

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        checkpoint: PathLike | None = None,
        callback: Callback | None = None,
    ) -> Self:
        """Train on the rows of ``X``. ``checkpoint`` and ``callback`` are as for `Autoencoder`."""
        return self._fit(lambda s, keep: encoder.fit(s, X, checkpoint, keep, onward(callback)))
