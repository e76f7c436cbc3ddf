# Quantile and MM regression, from quantreg and robustbase.
source("tests/reference/common.R")
suppressMessages({library(quantreg); library(robustbase)})
d <- survey()
out <- list()
for (tau in c(0.1, 0.5, 0.83)) {
  for (weighted in c(FALSE, TRUE)) {
    d$used <- if (weighted) d$w else 1
    fit <- suppressWarnings(rq(y ~ x + z + g, tau, d, weights = used))
    null <- suppressWarnings(rq(y ~ 1, tau, d, weights = used))
    loss <- function(fit) sum(d$used * resid(fit) * (tau - (resid(fit) < 0)))
    out[[paste("quantile", tau, if (weighted) "weighted" else "plain")]] <- list(
      coef = unname(coef(fit)), loss = loss(fit), pseudo_r_squared = 1 - loss(fit) / loss(null))
  }
}
control <- lmrob.control(refine.tol = 1e-11, rel.tol = 1e-11, k.max = 5000, max.it = 1000,
                         nResample = 3000, best.r.s = 10)
described <- function(fit) list(
  coef = unname(coef(fit)), se = unname(sqrt(diag(vcov(fit)))), scale = fit$scale,
  weights = unname(fit$rweights), r_squared = summary(fit)$r.squared)
set.seed(1)
# Every sixth row is wrong, and every twelfth has leverage too.
i <- seq_len(nrow(d))
d$y <- d$y + 40 * (i %% 6 == 0)
d$x <- d$x - 30 * (i %% 12 == 0)
out[["robust"]] <- described(lmrob(y ~ x + z + g, d, control = control))
out[["robust weighted"]] <- described(lmrob(y ~ x + z + g, d, weights = w, control = control))
out[["robust mtcars"]] <- described(lmrob(mpg ~ wt + hp, example("mtcars"), control = control))
save_reference(out, "resistant")
