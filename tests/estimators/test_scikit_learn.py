import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

import fewfire as ff

QUICK = ff.Autoencoder(hidden=8, max_iter=3)
ESTIMATORS = [
    ff.Autoencoder(max_iter=3),
    ff.SparseAutoencoder(max_iter=3),
    ff.SparseAutoencoder(sparsity="batch_topk", max_iter=2),
    ff.DenoisingAutoencoder(max_iter=2),
    ff.StackedAutoencoder([QUICK, QUICK], max_iter=1),
    ff.AutoencoderClassifier(QUICK, max_iter=2),
    ff.AutoencoderDetector(QUICK),
    ff.AutoencoderImputer(QUICK),
    ff.Transcoder(8, 2, max_iter=2, random_state=0),  # Some checks do not seed it.
]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning", "ignore:Can't check dok")
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_it_passes_the_estimator_checks(estimator):
    estimator_checks.check_estimator(estimator)
    estimator_checks.check_dataframe_column_names_consistency("model", estimator)


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize("estimator", [e for e in ESTIMATORS if hasattr(e, "transform")], ids=repr)
def test_it_passes_the_checks_of_names_and_set_output(estimator):
    estimator_checks.check_transformer_get_feature_names_out("model", estimator)
    estimator_checks.check_transformer_get_feature_names_out_pandas("model", estimator)
    estimator_checks.check_get_feature_names_out_error("model", estimator)
    frame = pd.DataFrame(np.random.default_rng(0).random((20, 3)), range(5, 25), list("abc"))
    model = clone(estimator).set_output(transform="pandas").fit(frame, np.arange(20) % 2)
    assert model.transform(frame).index.equals(frame.index)
    assert list(model.transform(frame).columns) == list(model.get_feature_names_out())


def test_it_is_searched_in_a_pipeline_by_two_processes_and_pickles(digits, labels):
    pipeline = make_pipeline(ff.Autoencoder(max_iter=15, random_state=0), RidgeClassifier())
    search = GridSearchCV(pipeline, {"autoencoder__hidden": [1, 20]}, cv=2, n_jobs=2)
    search.fit(digits, labels)
    assert search.best_params_ == {"autoencoder__hidden": 20}
    copy = pickle.loads(pickle.dumps(search))
    np.testing.assert_array_equal(copy.predict(digits), search.predict(digits))
