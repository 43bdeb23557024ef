"""What holds of every estimator: units and wild cells do not matter, and it beats the trivial."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.metrics import roc_auc_score

import fewfire as ff

RANDOM = np.random.default_rng(0)
CAUSES = RANDOM.normal(size=(900, 2))
ROWS = np.rint(120 + 15 * CAUSES @ RANDOM.normal(size=(2, 8)) + RANDOM.normal(0, 3, (900, 8))).clip(
    0, 255
)
LABELS, IS_HIDDEN = CAUSES[:, 0] > 0, RANDOM.random((400, 8)) < 0.15

ESTIMATORS = [
    ff.Autoencoder(hidden=2),
    ff.Autoencoder(hidden=(16, 2), max_iter=30),
    ff.SparseAutoencoder(max_iter=40),
    ff.DenoisingAutoencoder(max_iter=20),
    ff.StackedAutoencoder([ff.DenoisingAutoencoder(max_iter=10)] * 2, max_iter=10),
    ff.AutoencoderClassifier(),
    ff.AutoencoderClassifier(ff.DenoisingAutoencoder(hidden=16, max_iter=5), max_iter=10),
    ff.AutoencoderDetector(),
    ff.AutoencoderImputer(),
]


def error(estimator, old, new):
    """Return the error on new rows, as a share of the trivial answer's."""
    model, spread = clone(estimator).set_params(random_state=0), new.astype(float).std(0)
    match model:
        case ff.AutoencoderClassifier():
            return 2 * (1 - model.fit(old, LABELS[:500]).score(new, LABELS[500:]))
        case ff.AutoencoderDetector():
            shuffled = np.random.default_rng(0).permuted(new, axis=0)
            scores = model.fit(old).score_samples(np.vstack([new, shuffled]))
            return 2 * (1 - roc_auc_score(np.arange(800) < 400, scores))
        case ff.AutoencoderImputer():
            filled = model.fit(old).transform(np.where(IS_HIDDEN, np.nan, new))
            return np.mean(((filled - new) / spread)[IS_HIDDEN] ** 2)
    return np.mean(((model.fit(old).reconstruct(new) - new) / spread) ** 2)


@pytest.fixture(scope="module", params=ESTIMATORS, ids=lambda it: type(it).__name__)
def case(request):
    return request.param, error(request.param, ROWS[:500], ROWS[500:])


def test_it_beats_the_trivial_answer(case):
    assert case[1] < 0.5


@pytest.mark.parametrize(
    "rows", [ROWS.astype(np.uint8), (ROWS + 3000) * np.logspace(-6, 6, 8)], ids=["type", "units"]
)
def test_types_and_units_do_not_matter(case, rows):
    assert error(case[0], rows[:500], rows[500:]) == pytest.approx(case[1], rel=0.2, abs=0.015)


def test_a_wild_cell_and_a_wild_row_harm_no_other(case):
    rows = ROWS[:500].copy()
    rows[3, 1], rows[77] = 1e9, -99999
    assert error(case[0], rows, ROWS[500:]) < 1.2 * case[1] + 0.015
