"""Which detector suits the data: one of rows, of rows in time, of windows, or of patches."""

from dataclasses import replace
from typing import Any

from fewfire.conflicts import check
from fewfire.data import calendar
from fewfire.data.clock import INDEX, Clock
from fewfire.data.layout import Layout, is_frame
from fewfire.data.schema import Dataset, Schema, infer_layout
from fewfire.errors import FewfireError
from fewfire.log import aligned, say
from fewfire.model.detector import Detector
from fewfire.settings import AutoencoderSettings, DetectorSettings, chosen, listed
from fewfire.training import detector, inspector, monitor
from fewfire.training.course import Course
from fewfire.training.resolve import MOST_SKEW, template

#: A sensor's tail is where its faults are, so it is warped only if it is this skewed.
SENSOR_SKEW = 2.0


def fit(s: DetectorSettings, X: Any) -> Detector:
    check(base := template(s))
    if inspector.wants_patches(s, X):
        return inspector.fit(s, base, X)
    if s.window and is_frame(X) and X.index.nlevels > 1:
        raise FewfireError("Times and machines must be columns, not levels: call reset_index().")
    base = chosen(base, scale="robust") if s.window else base
    layout = infer_layout(X, base)
    clock = Clock.infer(layout, X := layout.intake(X), s)
    if s.window or s.time not in ("auto", None):
        parts = _calendar_columns(layout, X, base) if s.window and clock.places else []
        layout = _without(layout, [*clock.places, *parts], clock.group if s.window else None)
    matrix = layout.held(X) if s.window else layout.matrix(X)
    schema = Schema.measured(layout, matrix, base, SENSOR_SKEW if s.window else MOST_SKEW)
    model: Detector
    if s.window:
        model = monitor.fit(Course(s, base, Dataset(schema, matrix), clock, clock.read(layout, X)))
    elif course := Course.if_serial(s, base, Dataset(schema, matrix), clock, X):
        model = course.detector_of_rows()
    else:
        return detector.fit(s, base, Dataset(schema, matrix))
    assert model.schema.series
    say(*aligned(model.schema.series.facts(layout)))
    return model


def _calendar_columns(layout: Layout, X: Any, base: AutoencoderSettings) -> list[int]:
    """As a sensor, a month or an hour would jump each time that it starts again."""
    from fewfire.data.columns import as_table

    layout, given = layout.tabular, {*map(str, [*listed(base.numeric), *listed(base.categorical)])}
    found = calendar.numbered_parts(layout, as_table(X))
    found |= calendar.named_as_parts(layout, "category")
    return [it for it in found if not given & {str(it), str(layout.labels[it])}]


def _without(layout: Layout, times: list[int], group: int | None) -> Layout:
    """Return the layout that does not learn from these columns."""
    kinds = {place: "date" for place in times if place != INDEX}
    kinds |= {} if group is None else {group: "id"}
    if not kinds:
        return layout
    columns = [
        replace(column, kind=kinds[place], levels=[], shares=[]) if place in kinds else column
        for place, column in enumerate(layout.tabular.columns)
    ]
    layout = replace(layout.tabular, columns=columns)
    if not layout.learnt:
        raise FewfireError("The table has no column besides its times and machines.")
    return layout
