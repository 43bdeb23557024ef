"""An encoder with a softmax on its code."""

from typing import Any

from torch import Generator, Tensor

from fewfire.io.matrices import Array
from fewfire.model.model import Model
from fewfire.network.activations import ACTIVATIONS
from fewfire.network.layers import Layer
from fewfire.network.losses import Loss, Softmax
from fewfire.network.network import Network
from fewfire.network.sparse.code import dense
from fewfire.spec import Spec


class Classifier(Model):
    @classmethod
    def random_network(cls, spec: Spec, generator: Generator) -> Network:
        """The softmax alone, which is convex and so needs no randomness."""
        weight = spec.like.new_zeros(spec.widths)
        return Network([Layer(weight, weight[0].clone(), ACTIVATIONS["linear"])], depth=1)

    @property
    def loss(self) -> Loss:
        return Softmax()

    @property
    def classes(self) -> Array:
        assert self.schema.classes is not None
        return self.schema.classes

    def outputs(self, x: Tensor) -> dict[str, Tensor]:
        code = self.code_formula(x)
        logits = self.network.formula(code, self.network.depth)
        return {"code": code, "probabilities": self.loss.predict(logits)}

    def notes(self) -> dict[str, Any]:
        classes = self.classes
        return {
            "classes": (classes.astype(str) if classes.dtype.kind in "mM" else classes).tolist()
        }

    def probabilities(self, X: Any) -> Array:
        job = self.inference(X)
        return job.map(lambda rows: self.loss.predict(dense(job.network.run(job.filled(rows)))))
