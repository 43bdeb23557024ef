"""Ways to minimise an objective. To add one, write its class and enter it in ``SOLVERS``."""

from fewfire.solvers import dictionary, lbfgs, minibatch
from fewfire.solvers.solver import Solver

SOLVERS: dict[str, type[Solver]] = {
    "lbfgs": lbfgs.Lbfgs,
    "soap": minibatch.SoapDescent,
    "adam": minibatch.Minibatch,
    "sgd": minibatch.SgdDescent,
    "dictionary soap": dictionary.DictionarySoap,
    "dictionary adam": dictionary.DictionaryDescent,
    "dictionary sgd": dictionary.DictionarySgd,
    "transcoder": dictionary.TranscoderDescent,
}
