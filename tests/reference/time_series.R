source("tests/reference/common.R")
suppressMessages({library(nlme); library(plm); library(clubSandwich)})
i <- 1:24
P <- data.frame(id = (i + 3) %/% 4, t = (i - 1) %% 4 + 1, w = 1 + i %% 3, x = i^2 %% 7)
P$y <- with(P, 2 * x + (5 * i) %% 11 + i^3 %% 5 + 2 * ((7 * i) %% 13) + id + (i^2 + 3 * i) %% 17)
belts <- example("seatbelts")
belts$t <- seq_len(nrow(belts))
tight <- glsControl(tolerance = 1e-12, msTol = 1e-14, opt = "optim", optimMethod = "BFGS")
ar1 <- function(formula, data, form, ...) {
  fit <- gls(formula, data, corAR1(0.1, form = form), control = tight, ...)
  list(coef = unname(coef(fit)), se = unname(sqrt(diag(vcov(fit)))),
       glance = c(unname(coef(fit$modelStruct$corStruct, unconstrained = FALSE)), fit$sigma,
                  logLik(fit), AIC(fit), BIC(fit)))
}
# Twelve units over twenty times, some of which are missing.
d <- survey()
d$id <- (d$t - 1) %/% 20
d$time <- (d$t - 1) %% 20
se <- function(v) unname(sqrt(diag(v)))
pooled <- function(data) plm(y ~ x + z, data, index = c("id", "time"), model = "pooling")
gappy <- subset(d, t %% 7 != 0)
save_reference(list(
  belts = ar1(log(drivers) ~ law + PetrolPrice + factor(month), belts, ~t),
  weighted = ar1(y ~ x, P[-c(2, 7, 10), ], ~ t | id, weights = varFixed(~ I(1 / w))),
  newey_west = se(vcovNW(pooled(d), maxlag = 3)),
  newey_west_gaps = se(vcovNW(pooled(gappy), maxlag = 3)),
  driscoll_kraay = se(vcovSCC(pooled(gappy), maxlag = 3))
), "time_series")
