"""An imputer's page: each column's gaps, and how well it guesses that column."""

from typing import Any

from fewfire.model.imputer import Imputer


def content(model: Imputer, X: Any) -> dict[str, Any]:
    layout, gaps, errors = model.schema.layout, model.gaps(X), model.errors_in_words()
    labels, shares = layout.labels, model.errors_by_column()
    counts = {labels[place]: int(gaps[:, place].sum()) for place in sorted(set(layout.learnt))}
    gains = {n: 1 - it.error / it.trivial_error for n, it in shares.items() if it.trivial_error}
    return {
        "measured": f"{len(gaps):,} rows",
        "quality": {
            "Gaps": f"{gaps.sum():,}",
            "Rows with a gap": f"{gaps.any(1).mean():.1%}",
            "Columns with gaps": f"{sum(map(bool, counts.values())):,} of {len(counts):,}",
        },
        "columns": [
            (name, count, count / len(gaps), errors.get(name, ("", "")), gains.get(name))
            for name, count in sorted(counts.items(), key=lambda item: -item[1])
        ],
    }
