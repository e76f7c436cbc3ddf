"""The parts of a document. They hold plain text, which only the renderers escape."""

from collections.abc import Sequence
from dataclasses import dataclass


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
class Verdict:
    """How one assumption stands. `style` is 'fail', 'warning', 'allowed' or 'pass'."""

    subject: str
    word: str
    style: str
    evidence: str = ""
    text: str = ""

    @property
    def lead(self) -> str:
        """The words that catch the eye."""
        return f"{self.subject}: {self.word}"

    @property
    def sentence(self) -> str:
        """All of it, as prose."""
        evidence = f" ({self.evidence})" if self.evidence else ""
        return f"{self.lead}{evidence}. {self.text}".rstrip()


@dataclass(frozen=True)
class Lines:
    """Short statements, one to a line."""

    items: Sequence[str]
    variables: Sequence[str] = ()
    """The variable that each is about, if they are findings."""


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


Part = Heading | Paragraph | Verdict | Lines | Code | Math | Table
