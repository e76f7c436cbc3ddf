"""A document as plain blocks of text, written once and rendered in any format."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from betahat.errors import require_choice

FORMATS = ("text", "markdown", "html", "latex")


@dataclass(frozen=True)
class Heading:
    """A title (level 1) or the name of a section (level 2)."""

    text: str
    level: int = 2


@dataclass(frozen=True)
class Paragraph:
    """Prose. `style` is a class for HTML, such as 'note' or 'warning'."""

    text: str
    style: str = ""


@dataclass(frozen=True)
class Lines:
    """Short statements, one to a line."""

    items: Sequence[str]


@dataclass(frozen=True)
class Code:
    """A call or command to copy."""

    text: str


@dataclass(frozen=True)
class Math:
    """A displayed formula, as plain text and as LaTeX that the caller has escaped."""

    text: str
    latex: str


@dataclass(frozen=True)
class Table:
    """Cells of text, with a letter in `align` for each column: l, r, c, or d for numbers."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    align: str
    rules: Sequence[int] = ()
    """The rows that have a rule above them."""
    notes: Sequence[str] = ()


Part = Heading | Paragraph | Lines | Code | Math | Table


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
        from betahat.present.rendering import RENDERERS

        require_choice("format", format, FORMATS)
        return RENDERERS[format](self.parts)
