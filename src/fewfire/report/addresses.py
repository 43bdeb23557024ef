"""Pictures as data addresses, so that a page is one file."""

import base64
import io
from collections.abc import Callable
from functools import partial
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure


def chart(draw: Callable[[Axes], Any], width: float = 4.6, height: float = 3) -> str:
    figure = Figure(figsize=(width, height), layout="constrained")
    draw(figure.subplots())
    return address(partial(figure.savefig, dpi=150))


def address(save: Callable[..., Any]) -> str:
    save(buffer := io.BytesIO(), format="png", metadata={"Software": None})
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()
