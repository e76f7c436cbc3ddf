"""A document as plain blocks of text, written once and rendered in any format."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from betahat.errors import require_choice
from betahat.present.document.parts import Part
from betahat.present.document.rendering import RENDERERS

FORMATS = ("text", "markdown", "html", "latex")


class Renderable(ABC):
    """Something that prints as text, shows as HTML in a notebook, and has other formats."""

    @abstractmethod
    def render(self, format: str = "text") -> str:
        """In the named format."""

    def to_markdown(self) -> str:
        """GitHub-flavoured Markdown."""
        return self.render("markdown")

    def to_html(self) -> str:
        """An HTML fragment."""
        return self.render("html")

    def to_latex(self) -> str:
        """A LaTeX fragment, which needs the booktabs and amsmath packages."""
        return self.render("latex")

    def __repr__(self) -> str:
        return self.render()

    def _repr_html_(self) -> str:
        return self.to_html()


@dataclass(frozen=True, repr=False)
class Document(Renderable):
    """Printable text that also renders as Markdown, HTML and LaTeX."""

    parts: Sequence[Part]

    def render(self, format: str = "text") -> str:
        """The document as 'text', 'markdown', 'html' or 'latex'."""
        require_choice("format", format, FORMATS)
        return RENDERERS[format](self.parts)
