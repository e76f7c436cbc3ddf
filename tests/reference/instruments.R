# Writes instruments.json: Rscript tests/reference/instruments.R
source("tests/reference/common.R")
suppressMessages({library(AER); library(clubSandwich)})
d <- survey()
d <- d[order(d$t), ]
d$e <- d$x + d$z + d$m / 10 + d$y / 4
d$e2 <- d$u.v / 3 - d$z + d$y / 5
se <- function(v) unname(sqrt(diag(v)))
fit <- ivreg(y ~ x + g + e + e2 | x + g + z + m + u.v, data = d)
robust <- function(m) vcovHC(m, "HC1")
weighted <- ivreg(y ~ x + g + e + e2 | x + g + z + m + u.v, data = d, weights = w)
dummies <- ivreg(y ~ x + e + k + g | x + z + m + k + g, data = d)
save_reference(list(
  coef = unname(coef(fit)), classical = se(vcov(fit)), HC1 = se(robust(fit)), HC3 = se(vcovHC(fit, "HC3")),
  CR1 = se(vcovCL(fit, d$firm, type = "HC1")), CR2 = se(vcovCR(fit, d$k, "CR2")),
  CR2_df = coef_test(fit, "CR2", cluster = d$k)$df_Satt, HAC = se(NeweyWest(fit, lag = 2, prewhite = FALSE)),
  r_squared = summary(fit)$r.squared,
  diagnostics = unname(summary(fit, diagnostics = TRUE)$diagnostics[3:4, "statistic"]),
  robust_hausman = unname(summary(fit, vcov = robust, diagnostics = TRUE)$diagnostics[3, "statistic"]),
  weighted = list(coef = unname(coef(weighted)), HC1 = se(robust(weighted))),
  dummies = list(coef = unname(coef(dummies))[2:3], HC1 = se(robust(dummies))[2:3], CR2 = se(vcovCR(dummies, d$k, "CR2"))[2:3])
), "instruments")
