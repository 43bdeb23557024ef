"""Concepts in a book: python examples/concepts.py BOOK.txt[.gz] (needs sentence-transformers)."""

import gzip
import re
import sys

import numpy as np
from sentence_transformers import SentenceTransformer

import fewfire as ff

with (gzip.open if sys.argv[1].endswith(".gz") else open)(
    sys.argv[1], "rt", encoding="utf-8"
) as book:
    pieces = re.split(r"(?<=[.!?”]) ", " ".join(book.read().split()))
sentences = sorted({piece for piece in pieces if 30 < len(piece) < 140})
embeddings = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2").encode(sentences)

model = ff.SparseAutoencoder(sparsity="topk", hidden=1024, k=12, random_state=0).fit(embeddings)
print(model.evaluate(embeddings))

top = model.top_examples(embeddings, n=3)
for unit in np.argsort(-top.activations[:, -1])[:120:10]:
    print(f"\nunit {unit}", *(sentences[row] for row in top.rows[unit]), sep="\n  ")
