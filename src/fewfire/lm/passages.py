"""Text as passages of tokens, each as long as the context or as its document."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fewfire.data.layout import is_table
from fewfire.errors import FewfireError
from fewfire.io.atomic import PathLike
from fewfire.io.formats import explained, files_at
from fewfire.lm.language import LanguageModel
from fewfire.rules import COUNT

#: A file, a folder or a glob; or documents, each a string or a path.
Text = PathLike | Iterable[PathLike]

#: A file is tokenised about this many characters at a time, in whole lines.
CHARACTERS = 200_000
_STRUCTURED = ".csv", ".json", ".jsonl", ".parquet", ".arrow", ".xlsx", ".pdf", ".docx"


class Passages:
    """Every passage starts with the model's first token, whose activations are never used."""

    def __init__(
        self,
        lm: LanguageModel,
        text: Text,
        context: int,
        n_tokens: int | None,
        encoding: str | None = None,
    ) -> None:
        longest = getattr(lm.model.config, "max_position_embeddings", None) or 10**9
        if not (COUNT.accepts(context) and 2 <= context <= longest):
            raise FewfireError(f"context must be from 2 to {longest:,} tokens, not {context!r}.")
        if not (n_tokens is None or COUNT.accepts(n_tokens)):
            raise FewfireError(f"n_tokens must be {COUNT.text}, not {n_tokens!r}.")
        self.passages, self.n_tokens, start = list[Tensor](), 0, lm.start
        for tokens in _cut(lm, _documents(text, encoding), context - len(start)):
            room = n_tokens and n_tokens - self.n_tokens + 1
            if len(passage := (start + tokens)[:room]) > 1:
                self.passages.append(torch.tensor(passage, dtype=torch.int32, device="cpu"))
                self.n_tokens += len(passage) - 1
            if self.n_tokens == n_tokens:
                break
        if not self.n_tokens:
            raise FewfireError("The text is empty.")

    def batches(
        self, n_tokens: int, random: np.random.Generator | None = None
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield padded passages, and which of their places count: not the first, nor padding."""
        count, size = len(self.passages), max(1, n_tokens // max(map(len, self.passages)))
        order = random.permutation(count) if random else np.arange(count)
        for start in range(0, count, size):
            some = [self.passages[number] for number in order[start : start + size]]
            tokens = pad_sequence(some, batch_first=True, padding_value=-1).long()
            counts = tokens >= 0
            counts[:, 0] = False
            yield tokens.clamp_(min=0), counts


def _documents(text: Text, encoding: str | None) -> Iterator[Iterable[str]]:
    """Yield each document, in parts."""
    if isinstance(text, str) and (len(text) > 255 or (" " in text and not Path(text).exists())):
        raise FewfireError("A string names a file. Pass the text itself in a list.")
    if is_table(text) or isinstance(text, Mapping):
        raise FewfireError("Pass the column that holds the documents.")
    for document in [Path(text)] if isinstance(text, str | os.PathLike) else text:
        if isinstance(document, os.PathLike):
            yield from (_parts(file, encoding) for file in files_at(document))
        elif not isinstance(document, str):
            raise FewfireError(f"A document must be a string, not {type(document).__name__}.")
        elif (
            document.endswith((".txt", ".txt.gz"))
            and "\n" not in document
            and len(document) < 256
            and Path(document).is_file()
        ):
            raise FewfireError(f"{document} is a file. In a list, give it as a pathlib.Path.")
        else:
            yield [document]


def _parts(path: Path, encoding: str | None) -> Iterator[str]:
    from fewfire.io.tables.records import decoded
    from fewfire.io.tables.table import Dialect

    if set(path.suffixes) & set(_STRUCTURED):
        raise FewfireError(f"{path} is not plain text. In Python, pass a list of its documents.")
    rest = b""
    with explained(path, OSError):
        for block in decoded(path, Dialect(), encoding, []):
            lines, end, rest = (rest + block).rpartition(b"\n")
            for part in re.findall(rb"(?s).{1,%d}[^\n]*\n?" % CHARACTERS, lines + end):
                yield part.decode().replace("\r\n", "\n")
        yield rest.decode()


def _cut(lm: LanguageModel, documents: Iterable[Iterable[str]], length: int) -> Iterator[list[int]]:
    for parts in documents:
        tokens: list[int] = []
        for part in parts:
            tokens += lm.tokenizer(part, add_special_tokens=False, verbose=False).input_ids
            n_whole = len(tokens) // length * length
            yield from (tokens[start : start + length] for start in range(0, n_whole, length))
            tokens = tokens[n_whole:]
        yield tokens
