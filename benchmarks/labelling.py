"""Classifiers from few labels, beside scikit-learn's."""

import warnings

import numpy as np
import pandas as pd
from inputs import mixed_tables, picture_sets
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

import fewfire as ff


def compared(X, plain, y, n_labels, peers, seeds):
    """Return the median accuracy and log loss of fewfire, and then of each peer."""
    runs = []
    for seed in seeds:
        few, rest = train_test_split(
            np.arange(len(y)), train_size=n_labels, stratify=y, random_state=seed
        )
        known, unknown = (
            X.iloc[it] if isinstance(X, pd.DataFrame) else X[it] for it in (few, rest)
        )
        found = [
            ff.AutoencoderClassifier(random_state=seed)
            .fit(known, y[few], unknown)
            .predict_proba(unknown)
        ]
        with warnings.catch_warnings(action="ignore"):
            found += [peer.fit(plain[few], y[few]).predict_proba(plain[rest]) for peer in peers]
            runs.append([((p.argmax(1) == y[rest]).mean(), log_loss(y[rest], p)) for p in found])
    return "".join(f"{accuracy:10.1%}{loss:7.3f}" for accuracy, loss in np.median(runs, 0))


def labels(folder, seeds):
    print("Accuracy and log loss: fewfire, cross-validated logistic regression, boosted trees")
    peers = (
        LogisticRegressionCV(scoring="neg_log_loss", max_iter=500),
        HistGradientBoostingClassifier(),
    )
    for title, table, label in mixed_tables(folder):
        X, y = table.drop(columns=label), pd.factorize(table[label])[0]
        numbers = X.select_dtypes("number")
        scaled = ((numbers.fillna(numbers.median()) - numbers.mean()) / numbers.std()).fillna(0)
        plain = pd.get_dummies(scaled.join(X.select_dtypes(object))).to_numpy(float)
        for n in 100, 500:
            print(f"{title:16}{n:5}{compared(X, plain, y, n, peers, seeds)}", flush=True)
    print("fewfire, MLPClassifier")
    for title, X, y in picture_sets(folder):
        plain, peers = X.reshape(len(X), -1) / X.max(), [MLPClassifier(random_state=0)]
        for n in 200, 1000:
            print(f"{title:16}{n:5}{compared(X, plain, y, n, peers, seeds)}", flush=True)
