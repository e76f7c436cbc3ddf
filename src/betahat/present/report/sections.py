"""The findings, the verdicts and the repair, cut into passages that each go beside a plot."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from markupsafe import Markup

from betahat.diagnostics.findings import Finding
from betahat.models.protocol import HasSerialErrors
from betahat.present.document.document import Document
from betahat.present.document.parts import Code, Lines, Paragraph, Part, Verdict
from betahat.present.prose import naming
from betahat.present.prose.checks import check_document, passes
from betahat.present.prose.findings import terms_of
from betahat.present.prose.remedies import SEE_IT, Advice
from betahat.present.prose.repairs import repair_parts
from betahat.present.report.pictures import Gallery, Image
from betahat.present.tables.summary import summary

_MOST_DRAWN_FINDINGS = 6
_HOW_JUDGED = Paragraph(
    "A check fails only if the departure is clear, given how many tests were tried, and large "
    "enough to matter.",
    "note",
)
_PLOTS = {
    "linearity": ("binned", "residuals"),
    "calibration": ("calibration",),
    "constant variance": ("scale_location", "residuals"),
    "dispersion": ("scale_location", "residuals"),
    "zeros": ("qq",),
    "independence": ("time",),
    "normality": ("qq",),
    "outliers and influence": ("weights", "leverage", "residuals"),
    "tuning": ("cv",),
}


def html_of(parts: Sequence[Part]) -> Markup:
    """Parts for the template. Their renderer has escaped all text."""
    return Markup(Document(parts).to_html())


@dataclass(frozen=True)
class Passage:
    """Some text, and the plot that shows what it says."""

    parts: Sequence[Part]
    image: Image | None = None

    @property
    def html(self) -> Markup:
        """The text."""
        return html_of(self.parts)

    @property
    def verdict(self) -> Verdict | None:
        """The verdict that it opens with, if any."""
        return self.parts[0] if isinstance(self.parts[0], Verdict) else None


def finding_passages(explanation: Document, gallery: Gallery) -> Iterator[Passage]:
    """The explanation, with the effect of each of its first variables. A lone one needs none."""
    room = _MOST_DRAWN_FINDINGS if len(gallery.data.variables) > 1 else 0
    for part in explanation.parts[1:]:
        if isinstance(part, Lines):
            shown, is_known = 0, gallery.data.variables.__contains__
            for text, name in zip(part.items, part.variables[:room], strict=False):
                if not (is_known(name) and (image := gallery.image("effects", name))):
                    break
                yield Passage([Paragraph(text)], image)
                shown += 1
            room -= shown
            if not (part := Lines(part.items[shown:])).items:
                continue
        yield Passage([part])


def _evidence_for(verdict: Verdict, findings: Sequence[Finding], gallery: Gallery) -> Image | None:
    assumption = verdict.subject.lower()
    if assumption == "independence" and isinstance(gallery.data.result.estimate, HasSerialErrors):
        # The verdict is on what AR(1) leaves, and the residuals still have their runs.
        return None
    own = [each for each in findings if each.assumption == assumption and each.is_concern]
    named = [name for name in terms_of(own) if name in gallery.data.variables]
    if assumption == "linearity" and named and not gallery.data.result.has_event:
        return gallery.image("predictors", named[0])
    return gallery.first_of(_PLOTS.get(assumption, ()))


def verdict_passages(
    findings: Sequence[Finding], advice: Advice, gallery: Gallery
) -> list[Passage]:
    """Each problem with its remedies, then each pass, and last what could not be tested."""
    *parts, untested = check_document(findings, advice).parts[1:]
    passages: list[Passage] = []
    for part in parts:
        if isinstance(part, Verdict):
            passages.append(Passage([part], _evidence_for(part, findings, gallery)))
        elif isinstance(part, Code):
            last = passages[-1]
            # The call for a plot is of no use beside a plot.
            if last.image is None or not part.text.startswith(f"# {SEE_IT}:"):
                passages[-1] = replace(last, parts=[*last.parts, part])
        elif not (isinstance(part, Paragraph) and part.style == "pass"):
            passages.append(Passage([part]))
    passed = [Passage([each], _evidence_for(each, findings, gallery)) for each in passes(findings)]
    passed.sort(key=lambda passage: passage.image is None)
    return [*passages, *passed, Passage([_HOW_JUDGED, untested])]


@dataclass(frozen=True)
class Suggestion:
    """What `repair` would do."""

    formula: str
    errors: str | None
    """The kind of standard errors, if it changes."""
    steps: Markup
    estimates: Markup


def suggested_repair(findings: Sequence[Finding], advice: Advice) -> Suggestion | None:
    """None for a sound fit, one that is a repair already, or one that no change helps."""
    if advice.result.repair is not None or not any(each.is_concern for each in findings):
        return None
    repaired, call = advice.repaired()
    assert repaired.repair is not None
    if not (steps := repaired.repair.steps):
        return None
    errors = steps[-1].changes[0] if steps[-1].kind == "errors" else None
    return Suggestion(
        naming.shortened(repaired.formula),
        errors,
        html_of([Code(call), *repair_parts(repaired)[1:]]),
        html_of(summary(replace(repaired, repair=None)).parts[1:]),
    )
