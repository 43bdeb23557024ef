"""Dictionaries of a Hugging Face language model's activations. Needs the extra ``lm``."""

from fewfire.lm.activations import Activations
from fewfire.lm.language import LanguageModel
from fewfire.lm.splicing import Fidelity, evaluate, spliced, steered

__all__ = ["Activations", "Fidelity", "LanguageModel", "evaluate", "spliced", "steered"]
