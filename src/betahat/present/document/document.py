"""A document as plain blocks of text, written once and rendered in any format."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from betahat.errors import require_choice
from betahat.present.document.parts import Part
from betahat.present.document.rendering import RENDERERS
from betahat.present.document.style import styled
from betahat.present.document.terminal import coloured, takes_colour

FORMATS = ("text", "markdown", "html", "latex")


class Showable:
    """Something that prints as text, and has a look of its own in a notebook and at a prompt."""

    def _document(self) -> "Document":
        raise NotImplementedError

    def __str__(self) -> str:
        # Always plain, since nothing says whether this text is bound for a terminal or a file.
        return self._document().render()

    def __repr__(self) -> str:
        is_prompt = hasattr(sys, "ps1") and takes_colour(sys.stdout)
        return coloured(self._document().parts) if is_prompt else str(self)

    def _repr_html_(self) -> str:
        return "\n".join(styled([self._document().to_html()]))


class Renderable(Showable, ABC):
    """Something that also has other formats."""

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


@dataclass(frozen=True, repr=False)
class Document(Renderable):
    """Printable text that also renders as Markdown, HTML and LaTeX."""

    parts: Sequence[Part]

    def _document(self) -> "Document":
        return self

    def render(self, format: str = "text") -> str:
        """The document as 'text', 'markdown', 'html' or 'latex'."""
        require_choice("format", format, FORMATS)
        return RENDERERS[format](self.parts)
