"""The least-squares calculation by hand, with the user's own numbers."""

import math
from collections.abc import Iterable, Iterator

from betahat.inference.result import Result
from betahat.inference.summaries import classical_f
from betahat.inference.worked import SHOWN_COLUMNS, Working, working
from betahat.models.protocol import (
    HasSumsOfSquares,
)
from betahat.present.document.document import Document
from betahat.present.document.numbers import plain
from betahat.present.document.parts import Heading, Paragraph, Part, Table
from betahat.present.prose import naming
from betahat.present.prose.formulas import equations, result, value


def _cells(numbers: Iterable[float], digits: int = 8) -> list[str]:
    return [plain(float(each), digits).replace(",", "") for each in numbers]


def _classical_measures(fit: HasSumsOfSquares) -> dict[str, float]:
    statistic, p_value = classical_f(fit.model_ss, fit.df_model, fit.deviance, fit.df_residual)
    return fit.measures() | {"f_statistic": statistic, "f_p_value": p_value}


class _Steps:
    def __init__(self, fit: Result, work: Working) -> None:
        assert isinstance(fit.estimate, HasSumsOfSquares)
        self.fit, self.estimate, self.work = fit, fit.estimate, work
        self.names = fit.equation.names
        self.weighted = fit.weighted or "counts" in fit.options or bool(fit.sampling_column)
        self.w = "w " * self.weighted
        self.response = fit.design.response.label + " less the offset" * bool(
            fit.design.specification.terms.offsets
        )

    def row_table(
        self, header: list[str], columns: Iterable[Iterable[float]], sums: list[str]
    ) -> Table:
        rows = [[str(at), *_cells(row)] for at, row in enumerate(zip(*columns, strict=True), 1)]
        hidden = self.estimate.tally.used - len(rows)
        rows += [["...", *[""] * len(header)]] * bool(hidden)
        notes = [f"{hidden:,} more rows are not shown, but are in the sums."] * bool(hidden)
        return Table(
            ["", *header], [*rows, ["Sum", *sums]], "l" + "d" * len(header), [len(rows)], notes
        )

    def line(self) -> Iterator[Part]:
        """One predictor and an intercept."""
        work, w, estimate = self.work, self.w, self.estimate
        _, x, y, weights, _, _ = work.rows
        total, sx, sy = work.gram[0]
        sxx, sxy = work.gram[1, 1:]
        intercept, slope = estimate.equation.estimates
        size = r"\sum w" if self.weighted else "N"
        # The centred sums come from the fit itself, where raw ones could have cancelled.
        xx = 1 / estimate.unscaled_variances[1]
        xy, yy, nobs = slope * xx, estimate.deviance + estimate.model_ss, estimate.tally.nobs
        # N - 1 in units of the mean weight, so that the weights' scale changes no variance.
        df = (nobs - 1) * total / nobs

        yield Heading("1. Add up the data")
        weight_note = " and w is the weight" * self.weighted
        yield Paragraph(
            f"Here x is {self.names[1]}, y is {self.response}{weight_note}. N = "
            f"{estimate.tally.nobs:,}."
        )
        columns = [x, y, weights * x * x, weights * x * y]
        if self.weighted:
            header = ["x", "y", "w", "wx", "wy", "wx^2", "wxy"]
            columns[2:2] = [weights, weights * x, weights * y]
            yield self.row_table(header, columns, ["", "", *_cells([total, sx, sy, sxx, sxy])])
        else:
            yield self.row_table(["x", "y", "x^2", "xy"], columns, _cells([sx, sy, sxx, sxy]))

        yield Heading("2. The slope")
        n, a, b, aa, ab = (value(each, 9) for each in (total, sx, sy, sxx, sxy))
        above = rf"{size} \sum {w}xy - \sum {w}x \sum {w}y"
        below = rf"{size} \sum {w}x^{{2}} - (\sum {w}x)^{{2}}"
        yield equations(
            [
                "b",
                rf"\frac{{{above}}}{{{below}}}",
                rf"\frac{{{n} \times {ab} - {a} \times {b}}}{{{n} \times {aa} - {a}^{{2}}}}",
                result(slope),
            ]
        )
        yield Paragraph(
            "Those raw sums nearly cancel when x is far from zero, so software first subtracts the "
            f"means. The same slope then comes from the {'weighted ' * self.weighted}covariance "
            "and variance, or from the correlation and the standard deviations."
        )
        r = xy / math.sqrt(xx * yy) if yy else math.nan
        yield equations(
            [
                "b",
                r"\frac{\mathrm{cov}(x,y)}{\mathrm{var}(x)}",
                rf"\frac{{{value(xy / df)}}}{{{value(xx / df)}}}",
                result(slope),
            ],
            [
                "b",
                r"r \times \frac{s_{y}}{s_{x}}",
                rf"{value(r)} \times "
                rf"\frac{{{value(math.sqrt(yy / df))}}}{{{value(math.sqrt(xx / df))}}}",
                result(slope),
            ],
        )

        yield Heading("3. The intercept and the equation")
        means = rf"{value(sy / total)} - {value(slope)} \times {value(sx / total)}"
        yield equations(
            ["a", r"\bar{y} - b \times \bar{x}", means, result(intercept, 8)],
            [r"\hat{y}", f"{result(intercept, 8)} {'-+'[bool(slope >= 0)]} {value(abs(slope))} x"],
        )
        yield from self.residuals(4)
        yield Heading("6. The slope's standard error and t")
        error = math.sqrt(estimate.dispersion / xx)
        yield equations(
            [
                r"\mathrm{SE}(b)",
                rf"\frac{{s}}{{\sqrt{{\sum {w}(x - \bar{{x}})^{{2}}}}}}",
                rf"\frac{{{value(math.sqrt(estimate.dispersion))}}}{{\sqrt{{{result(xx)}}}}}",
                result(error),
            ],
            [
                "t",
                r"\frac{b}{\mathrm{SE}(b)}",
                rf"\frac{{{value(slope)}}}{{{value(error)}}}",
                result(slope / error if error else math.nan, 5),
            ],
        )

    def normal_equations(self) -> Iterator[Part]:
        """Any other model."""
        estimate, gram, shown = self.estimate, self.work.gram, self.names[:SHOWN_COLUMNS]
        middle = "W" * self.weighted
        yield Heading("1. Multiply out the columns")
        yield Paragraph(
            f"X has a column for each term and a row for each of the {estimate.tally.used:,} rows, "
            f"and y is {self.response}.{' W holds the weights on its diagonal.' * self.weighted} "
            "Each entry below is a sum over rows of the product of two columns."
        )
        rows = [[name, *_cells(row)] for name, row in zip(shown, gram, strict=False)]
        hidden = len(self.names) - len(shown)
        notes = [f"{hidden:,} more terms are not shown, but are in the solution."] * bool(hidden)
        yield Table(
            [f"X'{middle}X", *shown, f"X'{middle}y"],
            rows,
            "l" + "d" * (len(shown) + 1),
            notes=notes,
        )
        yield Heading("2. Solve the normal equations")
        yield Paragraph(
            "The squared residuals are least where the residuals are orthogonal to every column. "
            "That gives one equation for each row above. Software solves them on centred columns, "
            "which keeps more digits than inverting this matrix would."
        )
        yield equations(
            [rf"X'{middle}X \, b", f"X'{middle}y"], ["b", rf"(X'{middle}X)^{{-1}} X'{middle}y"]
        )
        solution = zip(
            shown, estimate.equation.estimates, estimate.unscaled_variances, strict=False
        )
        rows = [
            [
                name,
                *_cells(
                    [
                        b,
                        v,
                        error := math.sqrt(estimate.dispersion * v),
                        b / error if error else math.nan,
                    ],
                    7,
                ),
            ]
            for name, b, v in solution
        ]
        yield Table(["Term", "b"], [row[:2] for row in rows], "ld")
        yield from self.residuals(3)
        yield Heading("5. Standard errors and t")
        yield Paragraph("Here v is a term's entry on the diagonal of the inverted matrix.")
        yield equations([r"\mathrm{SE}(b)", r"s \sqrt{v}"], ["t", r"\frac{b}{\mathrm{SE}(b)}"])
        yield Table(["Term", "b", "v", "SE(b)", "t"], rows, "ldddd")

    def residuals(self, number: int) -> Iterator[Part]:
        """The residuals, then the sums of squares."""
        estimate, w, intercept = self.estimate, self.w, self.fit.design.intercept
        *_, y, weights, fitted, residuals = self.work.rows
        scale = math.sqrt(self.work.weight * self.work.gram[-1, -1])
        total = 0.0 if abs(self.work.residual_sum) < 1e-11 * scale else self.work.residual_sum
        yield Heading(f"{number}. The residuals")
        header = ["y", "fitted", "e = y - fitted", *["we"] * self.weighted, f"{w.strip()}e^2"]
        columns = [
            y,
            fitted,
            residuals,
            *[weights * residuals] * self.weighted,
            weights * residuals**2,
        ]
        sums = ["", "", *[""] * self.weighted, *_cells([total, estimate.deviance])]
        yield self.row_table(
            header,
            [
                [float(f"{each:.6g}") for each in column] if at else column
                for at, column in enumerate(columns)
            ],
            sums,
        )
        yield Paragraph(
            f"With an intercept the {'weighted ' * self.weighted}residuals always sum to zero. "
            "That is algebra, and holds for a bad model too."
            if intercept
            else "Without an intercept, the residuals need not sum to zero."
        )
        yield Heading(f"{number + 1}. Sums of squares and R-squared")
        rss, explained, about = estimate.deviance, estimate.model_ss, r" - \bar{y}" * intercept
        yield equations(
            [r"\mathrm{TSS}", rf"\sum {w}(y{about})^{{2}}", result(rss + explained)],
            [r"\mathrm{RSS}", rf"\sum {w}e^{{2}}", result(rss)],
            [r"\mathrm{ESS}", r"\mathrm{TSS} - \mathrm{RSS}", result(explained)],
            [
                "R^{2}",
                r"\frac{\mathrm{ESS}}{\mathrm{TSS}}",
                rf"\frac{{{value(explained)}}}{{{value(rss + explained)}}}",
                result(float(_classical_measures(estimate)["r_squared"]), 6),
            ],
            [
                "s",
                rf"\sqrt{{\frac{{\mathrm{{RSS}}}}{{N - {estimate.equation.rank}}}}}",
                rf"\sqrt{{\frac{{{value(rss)}}}{{{estimate.df_residual}}}}}",
                result(math.sqrt(estimate.dispersion)),
            ],
        )


def steps(fit: Result) -> Document:
    """With one predictor, the sums that a textbook uses; otherwise the normal equations."""
    work = working(fit)
    writer = _Steps(fit, work)
    is_line = fit.design.intercept and fit.equation.rank == 2
    parts = [
        Heading(f"By hand: {naming.shortened(fit.formula)}", 1),
        *(writer.line() if is_line else writer.normal_equations()),
    ]
    if fit.test_covariance.kind != "classical":
        parts.append(
            Paragraph(
                "These are the classical standard errors. The fit reports "
                f"{fit.test_covariance.description} ones, which replace the single s with the "
                "residuals themselves.",
                "note",
            )
        )
    return Document(parts)
