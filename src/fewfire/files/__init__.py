"""The commands as functions, from files to files.

Keyword arguments are the command's flags. What a command prints goes to the logger ``fewfire``.
"""

from fewfire.files.commands import (
    collect,
    denoise,
    encode,
    export,
    impute,
    info,
    outliers,
    predict,
    report,
    train,
)

__all__ = [
    "collect",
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
