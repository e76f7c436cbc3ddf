"""The look of a document in a notebook or a browser."""

from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path


@cache
def stylesheet() -> str:
    """Rules for what is inside an element of class `betahat`."""
    return Path(__file__).with_name("document.css").read_text(encoding="utf-8")


def styled(html: Iterable[str]) -> Iterator[str]:
    """Lines of HTML with their stylesheet."""
    # The other classes keep a notebook from reading dollar signs in users' text as mathematics.
    yield f'<div class="betahat tex2jax_ignore mathjax_ignore"><style>{stylesheet()}</style>'
    yield from html
    yield "</div>"
