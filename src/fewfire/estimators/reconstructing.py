"""What autoencoders and stacks offer once they are fitted."""

from typing import Any

from torch import nn

from fewfire.estimators.base import Encoder, fitted
from fewfire.interchange.modules import to_torch
from fewfire.io.matrices import Array
from fewfire.model.metrics import Metrics
from fewfire.training.resolve import randomness


class Reconstructing(Encoder):
    directions_ = fitted(
        "directions", "Units × inputs: what one unit of each code value adds, in the user's units."
    )

    def inverse_transform(self, codes: Any) -> Any:
        """Return the rows that codes stand for, in the user's units."""
        return self.as_model().decode(codes)

    def reconstruct(self, X: Any) -> Any:
        """Return each row as the model restores it, in the units and the form of ``X``."""
        return self._model_for(X).reconstruct(X)

    def corrupt(self, X: Any, random_state: Any = None) -> Any:
        """Return ``X`` with the training noise applied, drawn from the model's seed by default."""
        random = randomness(self.random_state if random_state is None else random_state)
        return self._model_for(X).corrupt(X, random.randint(2**31))

    def reconstruction_error(self, X: Any, per_feature: bool = False) -> Array:
        """Return each row's mean squared error in scaled units, or each cell's squared error.

        A missing cell, or one in a column that is not learnt from, has the error NaN and is left
        out of the mean. A category's error is half the squared distance from its one-hot.
        """
        return self._model_for(X).errors(X, per_feature)

    def objective(self, X: Any) -> float:
        """Return J on ``X`` without noise: mean loss, plus weight decay, plus sparsity penalty."""
        return self._model_for(X).objective_on(X)

    def score(self, X: Any, y: Any = None) -> float:
        """Return the share of the variance of ``X`` that is explained, in scaled units."""
        return self.evaluate(X).explained_variance

    def evaluate(self, X: Any) -> Metrics:
        """Measure reconstruction and sparsity on ``X``, in one pass."""
        return self._model_for(X).metrics(X)

    def to_torch(self) -> nn.Sequential:
        """Return a module that reconstructs rows in the user's units, scaling included.

        Its ``encoder`` gives the codes (dense) and its ``decoder`` takes them back. It is a copy,
        in the float type of ``coefs_``.
        """
        return to_torch(self.as_model())
