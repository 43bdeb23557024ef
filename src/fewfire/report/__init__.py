"""One self-contained HTML page on a model and what it finds in some rows."""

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
from fewfire.model.detector import Detector
from fewfire.model.imputer import Imputer
from fewfire.model.inspector import Inspector
from fewfire.model.model import Fitted
from fewfire.model.reconstructor import Reconstructor
from fewfire.model.transcoder import Transcoder
from fewfire.plot.charts import spread_rows
from fewfire.report import alarms, columns, gaps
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
    cells: bool = False,
) -> None:
    """Write the report of an autoencoder, stack, transcoder, detector or imputer on the rows ``X``.

    Reports get shared, so examples appear as pictures or row numbers, and a table's cells stay
    out. ``texts``, one for each row, are shown with the examples if given; with ``cells``, so are
    the values that a detector found odd. ``y`` is a transcoder's targets. Collected shards and
    `fewfire.lm.Activations` are shown as passages of their text, by the ``language_model`` that
    they name unless another is given.
    """
    own = model.as_model()
    subject = own if isinstance(own, Transcoder | Detector | Imputer) else Reconstructor.of(own)
    require_writable(path)
    if isinstance(X, Activations):
        with TemporaryDirectory() as folder:
            X.save(folder)
            write(subject, read(folder), path, texts, language_model=X.lm)
        return
    layout = subject.schema.layout
    X = (
        subject.pictures_in(X)
        if isinstance(subject, Inspector)
        else layout.by_row(layout.intake(X))
    )
    n_rows = len(X) if subject.takes_any_size else X.shape[0]
    if texts is not None and len(texts) != n_rows:
        raise FewfireError(f"There are {len(texts):,} texts for {n_rows:,} rows.")
    shown = None if texts is None else [str(text)[:TEXT_CHARACTERS] for text in texts]
    if isinstance(subject, Detector):
        name, content = "alarms", alarms.content(subject, X, cells)
    elif isinstance(subject, Imputer):
        name, content = "gaps", gaps.content(subject, X)
    else:
        name, content = "units", _units(subject, X, y, shown, language_model)
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__name__, "."), autoescape=True)
    template = environment.get_template(f"{name}.html")
    with replacing(path) as temporary:
        page = template.render(content, facts=summary(subject), texts=shown, cells=cells)
        temporary.write_text(page, "utf-8")


def _units(
    subject: Reconstructor | Transcoder,
    X: Any,
    y: Any,
    texts: list[str] | None,
    language_model: Any,
) -> dict[str, Any]:
    is_text = isinstance(X, OnDisk) and bool(X.origin)
    lm = LanguageModel.of(language_model or X.origin["model_name"], "cpu") if is_text else None
    metrics = subject.metrics(X, y) if isinstance(subject, Transcoder) else subject.metrics(X)
    widest = max(subject.schema.width, subject.spec.k or subject.n_units)
    sample = spread_rows(subject, X, min(SAMPLE_ROWS, max(500, SAMPLE_VALUES // widest)))[0]
    cards = contexts(subject, X, metrics, lm) if lm else gallery(subject, X, sample, metrics, texts)
    content: dict[str, Any] = {
        "measured": f"{X.shape[0]:,} {'tokens' if lm else 'rows'}",
        "quality": quality(subject, sample, metrics),
        "charts": charts(subject, X, sample, metrics),
        "gallery": {"isSparse": bool(subject.spec.sparsity), **cards},
    }
    if isinstance(subject, Reconstructor) and not (lm or picture_shape(subject, X)):
        has_names = is_table(X) and subject.schema.layout.has_names
        content["worst"] = columns.worst_rows(subject, X)
        content["fits"] = columns.fits(subject, sample) if has_names else []
    return content
