"""Find levels that differ only in how they are typed, however many levels there are.

They are joined by NUL, since one long text is normalised far faster than many short ones.
"""

import string
import unicodedata
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from betahat.design.variables.keys import Distinct
from betahat.errors import DataError, listing
from betahat.formula.syntax import quote
from betahat.linalg.arrays import Indices
from betahat.linalg.grouped import Keys
from betahat.linalg.kernels.loops import Loops

_LOWER_CASE = bytes.maketrans(string.ascii_uppercase.encode(), string.ascii_lowercase.encode())
_SPACES = string.whitespace.encode()
_SHOWN = 10


def _folded(level: bytes) -> bytes:
    return unicodedata.normalize("NFKC", level.decode()).casefold().encode()


def _all_normalised(joined: bytes) -> bytes:
    if not joined.isascii():
        joined = b"\0".join([own if own.isascii() else _folded(own) for own in joined.split(b"\0")])
    return joined.translate(_LOWER_CASE, _SPACES).replace(b".\0", b"\0").removesuffix(b".")


def normalised(level: str) -> bytes:
    """A level without its letter case, its spaces or a final full stop."""
    return _all_normalised(level.encode())


def _near_matches(joined: bytes, plain: bytes) -> list[list[str]]:
    if joined in (plain, plain.upper()):
        return []
    forms = plain.split(b"\0")
    if len(set(forms)) == len(forms):
        return []
    groups = {form: set[str]() for form, count in Counter(forms).items() if count > 1}
    for form, level in zip(forms, joined.split(b"\0"), strict=True):
        if form in groups:
            groups[form].add(level.decode())
    return sorted(sorted(group) for group in groups.values() if len(group) > 1)


def vet_spelling(name: str, joined: bytes, refuse: bool = False) -> list[str]:
    """Refuse, or else warn of, levels that differ only in how they are typed; warn of a blank."""
    plain, warnings = _all_normalised(joined), []
    if b"\0\0" in b"\0%b\0" % plain:
        warnings.append(
            f"Column {name!r} has text that is blank or a lone full stop, which counts as a level. "
            "If it means missing, make it null."
        )
    if not (groups := _near_matches(joined, plain)):
        return warnings
    alike = [listing(map(repr, group)) for group in groups[:_SHOWN]]
    alike += [f"and {len(groups) - _SHOWN:,} more"] * (len(groups) > _SHOWN)
    ways = ["letter case", "spaces", "a final full stop"]
    if not all(unicodedata.is_normalized("NFC", level) for own in groups for level in own):
        ways.append("how an accent is stored")
    problem = (
        f"Column {name!r} has levels that differ only in {', '.join(ways[:-1])} or {ways[-1]}: "
        f"{'; '.join(alike)}."
    )
    if refuse:
        raise DataError(
            f"{problem} Spell each category in one way, or write factor({quote(name)}) if they "
            "really are different."
        )
    return [*warnings, f"{problem} They count as different levels."]


@dataclass(frozen=True, eq=False)
class Labels:
    """The text of each batch's distinct values, held as runs that are pooled once they pile up."""

    runs: tuple[tuple[Keys, Indices, Any], ...]
    """The values' digests and lengths, and their bytes."""
    loops: Loops
    distinct: int
    """At least this many differ."""

    @staticmethod
    def of(distinct: Distinct) -> "Labels":
        """Of one batch."""
        offsets, content = distinct.buffers
        run = distinct.digests, np.diff(offsets), content[offsets[0] : offsets[-1]]
        return Labels((run,), distinct.loops, len(offsets) - 1)

    def __add__(self, other: "Labels") -> "Labels":
        both = Labels(self.runs + other.runs, self.loops, max(self.distinct, other.distinct))
        return both._pooled() if sum(len(run[0]) for run in both.runs) > 2 * both.distinct else both

    def _pooled(self) -> "Labels":
        keys, lengths, content = map(np.concatenate, zip(*self.runs, strict=True))
        is_kept = np.zeros(len(keys), dtype=bool)
        is_kept[self.loops.distinct(keys)[0]] = True
        run = keys[is_kept], lengths[is_kept], content[is_kept.repeat(lengths)]
        return Labels((run,), self.loops, len(run[0]))

    def joined(self) -> bytes:
        """Each value once."""
        ((_, lengths, content),) = self._pooled().runs
        is_content = np.ones(len(content) + len(lengths), dtype=bool)
        is_content[(lengths + 1).cumsum() - 1] = False
        joined = np.zeros(len(is_content), np.uint8)
        joined[is_content] = content
        return joined[:-1].tobytes()
