"""Using a trained encoder: codes, their names, and each unit's strongest rows."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
import torch
from sklearn import get_config
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags

from fewfire.errors import FewfireError
from fewfire.estimators import hardware
from fewfire.estimators.base import Model
from fewfire.estimators.inference import Inference
from fewfire.io.matrices import Array
from fewfire.network.sparse import Signal, SparseCode, dense
from fewfire.rules import COUNT


class TopExamples(NamedTuple):
    """Units × n, strongest first. Where a top-k unit fired on fewer rows, the row is −1."""

    rows: Array
    activations: Array


class Encoder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Model):
    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def components_(self) -> Array:
        """The first layer's filters, units × inputs, in scaled units."""
        return self.coefs_[0].T

    @property
    def _n_features_out(self) -> int:
        return len(self.intercepts_[self.depth_ - 1])

    def transform(self, X: Any) -> Any:
        """Return each row's code: an array, or a SciPy CSR array for the top-k family."""
        codes = self._plain_codes(X)
        if isinstance(codes, np.ndarray):
            return codes
        chosen = getattr(self, "_sklearn_output_config", {})
        wants_frame = chosen.get("transform", get_config()["transform_output"]) != "default"
        return codes.toarray() if wants_frame else codes

    def top_examples(self, X: Any, n: int = 10) -> TopExamples:
        """Return the ``n`` rows that excite each code unit most, and by how much, in one pass."""
        if not COUNT.accepts(n):
            raise FewfireError(f"n must be {COUNT.text}, not {n!r}.")
        job = self._inference(X)
        like, shape = job.network.layers[0].bias, (min(n, job.n_rows), self._n_features_out)
        floor = 0 if self.weights_[self.depth_ - 1].k else -torch.inf
        best, rows, start = (
            like.new_full(shape, floor),
            like.new_full(shape, -1, dtype=torch.int64),
            0,
        )
        for code in self._signals(job, self.depth_):
            values = dense(code)
            # After the first blocks, few units see a row that beats their weakest.
            units = (values.amax(0) > best[-1]).nonzero()[:, 0]
            top = torch.cat([best[:, units], values[:, units]]).topk(len(best), dim=0)
            earlier = rows[:, units].gather(0, top.indices.clamp(max=len(best) - 1))
            found = torch.where(top.indices < len(best), earlier, top.indices - len(best) + start)
            best[:, units], rows[:, units] = top.values, found.masked_fill_(top.values <= floor, -1)
            start += len(values)
        return TopExamples(rows.T.cpu().numpy(), best.T.cpu().numpy())

    def _plain_codes(self, X: Any) -> Any:
        """Return codes as `transform` does when ``set_output`` has asked for nothing."""
        return self._codes(self._inference(X), self.depth_)

    def _signals(self, job: Inference, depth: int) -> Iterator[Signal]:
        with hardware.computing_on(job.network.device):
            for rows in job.blocks():
                yield job.network.run(job.filled(rows), 0, depth)

    def _codes(self, job: Inference, depth: int) -> Any:
        if not self.weights_[depth - 1].k:
            return job.map(lambda rows: dense(job.network.run(job.filled(rows), 0, depth)))
        parts = [_as_csr(code) for code in self._signals(job, depth)]
        return parts[0] if len(parts) == 1 else scipy.sparse.vstack(parts, format="csr")


def _as_csr(code: Signal) -> Any:
    assert isinstance(code, SparseCode)
    parts = code.values, code.units.int(), code.row_starts.int()
    matrix = scipy.sparse.csr_array(tuple(part.cpu().numpy() for part in parts), shape=code.shape)
    matrix.eliminate_zeros()
    matrix.sort_indices()
    return matrix
