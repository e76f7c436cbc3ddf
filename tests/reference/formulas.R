source("tests/reference/common.R")
data <- survey()
formulas <- c(
  'y ~ x + relevel(g, ref="b")',
  'y ~ 0 + relevel(k, 2) + x',
  'y ~ x * relevel(factor(c), ref="3")',
  'y ~ bs(x) + z',
  'y ~ bs(x, df=6) * g',
  'y ~ bs(t, knots=c(50, 120), degree=1) + x',
  'y ~ 0 + bs(t, 5, degree=2, intercept=TRUE, Boundary.knots=c(20, 200)) + x',
  'y ~ cut(x, 4) + z',
  'y ~ x * cut(t, c(1, 60, 120.5, 240), include.lowest=TRUE)',
  'y ~ cut(t, c(-Inf, 60, 120, 2000), right=FALSE) + x',
  'y ~ relevel(cut(t, 3, labels=c("early", "middle", "late")), "middle") + x',
  'y ~ ifelse(x > 3, log(x - 3), x^2) + z',
  'y ~ x + ifelse(t > 150, "late", ifelse(g == "a", "early a", "other"))',
  'y ~ asinh(x * z) + pmin(x, z, 3) + pmax(x - median(x), 0)',
  'y ~ x:I(g %in% c("a", "c")) + I(!t %in% 10:60) + I(c %in% c(1, 3) & z > 0)'
)
one <- function(text) {
  fit <- suppressWarnings(lm(as.formula(text), data))
  # R would take the median of the shifted data, so it is written in as a number.
  fixed <- sub("median(x)", sprintf("%.17g", median(data$x)), text, fixed = TRUE)
  shifted <- function(step) {
    moved <- lm(as.formula(fixed), data)
    predict(moved, transform(data, x = x + step))
  }
  slope <- if (grepl("cut(x", text, fixed = TRUE)) NA else suppressWarnings(mean(shifted(1e-6) - shifted(-1e-6)) / 2e-6)
  list(coef = unname(coef(fit)), terms = names(coef(fit)), fitted = unname(head(fitted(fit), 5)), slope = slope)
}
save_reference(sapply(formulas, one, simplify = FALSE), "formulas")
