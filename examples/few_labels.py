"""A classifier from 1,000 labels, and from all of them, beside the usual alternatives."""

import time

import mnist
from sklearn.decomposition import PCA
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline

import fewfire as ff

X, y, X_test, y_test = mnist.load()


def show(name, model, *arguments):
    began = time.perf_counter()
    model.fit(*arguments)
    print(f"{name:32}{model.score(X_test, y_test):8.2%}{time.perf_counter() - began:6.0f} s")


few = X[:1000], y[:1000]
pca = FrozenEstimator(PCA(50, random_state=0).fit(X))
show("fewfire", ff.AutoencoderClassifier(random_state=0), *few, X[1000:])
show("  without pretraining", ff.AutoencoderClassifier(pretrain=False, random_state=0), *few)
show("MLPClassifier", MLPClassifier(random_state=0), *few)
show("PCA and logistic regression", make_pipeline(pca, LogisticRegression(max_iter=1000)), *few)
show("fewfire, all labels", ff.AutoencoderClassifier(random_state=0), X, y)
show("MLPClassifier, all labels", MLPClassifier(random_state=0), X, y)
