"""The look that all charts share, and a figure as SVG or PDF."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "som-agents",
    "pdf.fonttype": 42,  # Many publishers refuse matplotlib's default, Type 3.
    "text.parse_math": False,
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "#e8ebf0",
    "axes.axisbelow": True,
}


@contextmanager
def chart_style() -> Iterator[None]:
    from matplotlib import rc_context

    with rc_context(_STYLE), warnings.catch_warnings():
        # A browser draws the text of an SVG, in its own fonts.
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        yield


def svg_of(figure: "Figure") -> str:
    with chart_style():
        figure.savefig(text := io.StringIO(), format="svg", metadata={"Date": None, "Creator": None})
    return text.getvalue()


def pdf_of(figure: "Figure") -> bytes:
    with chart_style():
        figure.savefig(data := io.BytesIO(), format="pdf", metadata={"CreationDate": None, "Creator": None})
    return data.getvalue()
