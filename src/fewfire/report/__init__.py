"""One self-contained HTML page on a model's quality and its units."""

from collections.abc import Sequence
from typing import Any

import jinja2

from fewfire.errors import FewfireError
from fewfire.io.atomic import PathLike, replacing, require_writable
from fewfire.model.describing import facts
from fewfire.model.model import Fitted
from fewfire.model.reconstructor import Reconstructor
from fewfire.report.gallery import gallery
from fewfire.report.quality import charts, quality


def write(model: Fitted, X: Any, path: PathLike, texts: Sequence[str] | None = None) -> None:
    """Write the report of a fitted autoencoder or stack on the rows ``X``.

    Reports get shared, so examples appear as pictures or row numbers, and a table's cells stay
    out. ``texts``, one for each row, are shown with the examples if given.
    """
    model = Reconstructor.of(model)
    X = model.schema.layout.intake(X)
    require_writable(path)
    if texts is not None and len(texts) != X.shape[0]:
        raise FewfireError(f"There are {len(texts):,} texts for {X.shape[0]:,} rows.")
    metrics = model.metrics(X)
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__name__, "."), autoescape=True)
    page = environment.get_template("page.html").render(
        facts=facts(model) | model.schema.layout.facts(),
        n_rows=X.shape[0],
        quality=quality(model, X, metrics),
        charts=charts(model, X, metrics),
        gallery=gallery(model, X, metrics, None if texts is None else list(texts)),
    )
    with replacing(path) as temporary:
        temporary.write_text(page, "utf-8")
