# Writes diagnostics.json: Rscript tests/reference/diagnostics.R
source("tests/reference/common.R")
suppressMessages({library(lmtest); library(car)})
pair <- function(test) unname(c(test$statistic, test$p.value))
checks <- function(formula, data, white, order) {
  data <- data[order(order), ]
  fit <- lm(formula, data)
  e <- resid(fit)
  jb <- length(e) / 6 * (mean(e^3)^2 / mean(e^2)^3 + (mean(e^4) / mean(e^2)^2 - 3)^2 / 4)
  outlier <- outlierTest(fit, cutoff = Inf, n.max = 1)
  list(
    reset = pair(resettest(fit)), breusch_pagan = pair(bptest(fit)), white = pair(bptest(fit, white, data = data)),
    durbin_watson = pair(dwtest(fit, iterations = 200)), breusch_godfrey = pair(bgtest(fit, order = 3)),
    shapiro_wilk = pair(shapiro.test(e)), jarque_bera = c(jb, pchisq(jb, 2, lower.tail = FALSE)),
    outliers = unname(c(abs(outlier$rstudent), min(1, outlier$p * length(e))))
  )
}
measures <- function(fit) {
  unname(cbind(fitted(fit), hatvalues(fit), rstandard(fit), rstudent(fit), cooks.distance(fit))[1:12, ])
}
d <- survey()
cars <- example("mtcars")
out <- list(
  survey = checks(y ~ x + z + g, d, ~ (x + z + g)^2 + I(x^2) + I(z^2), d$t),
  mtcars = checks(mpg ~ wt + hp, cars, ~ wt * hp + I(wt^2) + I(hp^2), 1:32),
  plain = measures(lm(y ~ x * g + k, d)), weighted = measures(lm(y ~ x * g + k, d, weights = w)),
  logit = measures(glm(b ~ x + z + g, binomial, d, control = list(epsilon = 1e-14))),
  vif = unname(suppressMessages(vif(lm(y ~ x * g + k + poly(z, 2), d, weights = w)))[, 1])
)
# The weighted tests are written out on sqrt(w) e, which lmtest's are not.
fit <- lm(y ~ x + z + g, d, weights = w)
d$f <- fitted(fit); d$u <- d$w * resid(fit)^2
out$weighted_tests <- list(
  reset = anova(fit, update(fit, . ~ . + I(f^2) + I(f^3)))$F[2],
  breusch_pagan = nrow(d) * summary(lm(u ~ x + z + g, d))$r.squared,
  shapiro_wilk = unname(shapiro.test(sqrt(d$w) * resid(fit))$statistic)
)
binary <- glm(b ~ x + z + g, binomial, d, control = list(epsilon = 1e-14))
d$eta <- predict(binary)
out$link_test <- anova(binary, update(binary, . ~ . + I(eta^2) + I(eta^3)), test = "Rao")$Rao[2]
out$dffits <- list(
  plain = unname(dffits(lm(y ~ x * g + k, d))[1:12]),
  weighted = unname(dffits(lm(y ~ x * g + k, d, weights = w))[1:12]),
  logit = unname((rstudent(binary) * sqrt(hatvalues(binary) / (1 - hatvalues(binary))))[1:12])
)
added <- function(formula, more) anova(lm(formula, cars), lm(update(formula, more), cars))$F[2]
out$curvature <- added(mpg ~ wt + qsec, . ~ . + I(wt^2))
out$interaction <- added(mpg ~ wt + hp, . ~ . + wt:hp)
save_reference(out, "diagnostics")
