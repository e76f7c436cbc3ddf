# Writes poisson.json: Rscript tests/reference/poisson.R
source("tests/reference/common.R")
suppressMessages({library(sandwich); library(car); library(AER)})
d <- survey()
d <- d[order(d$t), ]
d$n <- floor(d$y / 3)
tight <- list(epsilon = 1e-15, maxit = 100)
# glm's covariance lags one step behind its estimate, so each fit restarts from its own answer.
count <- function(formula, ...) {
  call <- as.call(c(quote(glm), formula, quote(poisson), quote(d), control = quote(tight), ...))
  call$start <- coef(eval(call))
  eval(call)
}
se <- function(v) unname(sqrt(diag(v)))
out <- list()
for (text in c("n ~ x * g + log(z)", "n ~ 0 + x + z", "n ~ x + k + offset(log(w))")) {
  fit <- count(as.formula(text))
  out$fits[[text]] <- list(
    coef = unname(coef(fit)), classical = se(vcov(fit)), HC0 = se(sandwich(fit)), HC1 = se(vcovHC(fit, "HC1")),
    HC3 = se(vcovHC(fit, "HC3")), cr1 = se(vcovCL(fit, ~firm, type = "HC1")),
    hac = se(NeweyWest(fit, lag = 3, prewhite = FALSE)),
    glance = list(deviance = deviance(fit), null_deviance = fit$null.deviance, aic = AIC(fit), bic = BIC(fit),
                  dispersion = sum(residuals(fit, "pearson")^2) / df.residual(fit)),
    type2 = Anova(fit)$`LR Chisq`, cooks_d = unname(cooks.distance(fit))[1:5],
    overdispersion = unname(dispersiontest(fit)$statistic),
    link = unname(sapply(predict(fit, d[1:3, ], se.fit = TRUE)[1:2], identity))
  )
}
weighted <- count(n ~ x + z, weights = quote(w))
out$weighted <- list(coef = unname(coef(weighted)), HC3 = se(vcovHC(weighted, "HC3")), log_lik = c(logLik(weighted)))
save_reference(out, "poisson")
