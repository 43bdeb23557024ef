"""One self-contained HTML page on a model's quality and its units."""

from collections.abc import Sequence
from tempfile import TemporaryDirectory
from typing import Any

import jinja2

from fewfire.data.layout import is_table
from fewfire.errors import FewfireError
from fewfire.io.atomic import PathLike, replacing, require_writable
from fewfire.io.matrices import OnDisk
from fewfire.io.reading import read
from fewfire.lm import Activations, LanguageModel
from fewfire.model.describing import summary
from fewfire.model.model import Fitted
from fewfire.model.reconstructor import Reconstructor
from fewfire.model.transcoder import Transcoder
from fewfire.plot.charts import spread_rows
from fewfire.report import columns
from fewfire.report.contexts import contexts
from fewfire.report.gallery import TEXT_CHARACTERS, gallery, picture_shape
from fewfire.report.quality import charts, quality

#: Histograms, correlations and the columns' fits are of at most so many rows, or values.
SAMPLE_ROWS, SAMPLE_VALUES = 20_000, 16_000_000


def write(
    model: Fitted,
    X: Any,
    path: PathLike,
    texts: Sequence[str] | None = None,
    *,
    y: Any = None,
    language_model: Any = None,
) -> None:
    """Write the report of a fitted autoencoder, stack or transcoder on the rows ``X``.

    Reports get shared, so examples appear as pictures or row numbers, and a table's cells stay
    out. ``texts``, one for each row, are shown with the examples if given. ``y`` is a transcoder's
    targets. Collected shards and `fewfire.lm.Activations` are shown as passages of their text, by
    the ``language_model`` that they name unless another is given.
    """
    own = model.as_model()
    subject = own if isinstance(own, Transcoder) else Reconstructor.of(own)
    require_writable(path)
    if isinstance(X, Activations):
        with TemporaryDirectory() as folder:
            X.save(folder)
            write(subject, read(folder), path, texts, language_model=X.lm)
        return
    layout = subject.schema.layout
    X = layout.by_row(layout.intake(X))
    if texts is not None and len(texts) != X.shape[0]:
        raise FewfireError(f"There are {len(texts):,} texts for {X.shape[0]:,} rows.")
    is_text = isinstance(X, OnDisk) and bool(X.origin)
    lm = LanguageModel.of(language_model or X.origin["model_name"], "cpu") if is_text else None
    metrics = subject.metrics(X, y) if isinstance(subject, Transcoder) else subject.metrics(X)
    widest = max(subject.schema.width, subject.spec.k or subject.n_units)
    sample = spread_rows(subject, X, min(SAMPLE_ROWS, max(500, SAMPLE_VALUES // widest)))[0]
    shown = None if texts is None else [str(text)[:TEXT_CHARACTERS] for text in texts]
    cards = contexts(subject, X, metrics, lm) if lm else gallery(subject, X, sample, metrics, shown)
    content: dict[str, Any] = {
        "facts": summary(subject),
        "measured": f"{X.shape[0]:,} {'tokens' if lm else 'rows'}",
        "quality": quality(subject, sample, metrics),
        "charts": charts(subject, X, sample, metrics),
        "gallery": {"isSparse": bool(subject.spec.sparsity), **cards},
        "texts": shown,
    }
    if isinstance(subject, Reconstructor) and not (lm or picture_shape(subject, X)):
        content["worst"] = columns.worst_rows(subject, X)
        content["fits"] = columns.fits(subject, sample) if is_table(X) and layout.has_names else []
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__name__, "."), autoescape=True)
    with replacing(path) as temporary:
        temporary.write_text(environment.get_template("page.html").render(content), "utf-8")
