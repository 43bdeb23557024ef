"""The commands as functions, from files to files.

Keyword arguments are the command's flags. What a command prints goes to the logger ``fewfire``.
"""

from fewfire.files.applying import denoise, encode, export, info, predict, report
from fewfire.files.cleaning import impute, outliers
from fewfire.files.training import train

__all__ = [
    "denoise",
    "encode",
    "export",
    "impute",
    "info",
    "outliers",
    "predict",
    "report",
    "train",
]
