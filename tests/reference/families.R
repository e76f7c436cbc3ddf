# Writes families.json: Rscript tests/reference/families.R
source("tests/reference/common.R")
suppressMessages({library(MASS); library(sandwich); library(car)})
d <- survey()
d <- d[order(d$t), ]
d$n <- floor(d$y * (d$t %% 5)^2 / 12)
d$m <- 3 + d$t %% 7
d$s <- floor(d$m * rank(d$y) / (nrow(d) + 1) * (1 + d$t %% 3) / 3.2)
d$rare <- as.numeric(d$b == 1 & d$t %% 2 == 0)
tight <- list(epsilon = 1e-15, maxit = 2000, trace = FALSE)
# Scoring converges slowly for other links, and glm's covariance lags one step behind its
# estimate, so each fit restarts from its own answer several times.
fitted_to <- function(text, family, ...) {
  call <- as.call(c(quote(glm), as.formula(text), family, quote(d), control = quote(tight), ...))
  if (identical(family, "negative_binomial")) {
    call <- as.call(c(quote(glm.nb), as.formula(text), quote(d), control = quote(tight), ...))
    call$control <- list(epsilon = 1e-13, maxit = 200, trace = FALSE)
  }
  if (identical(family, quote(binomial("log")))) call$mustart <- rep(0.2, nrow(d))
  fit <- suppressWarnings(eval(call))
  call$mustart <- NULL
  for (again in 1:40) {
    call$start <- coef(fit)
    call$init.theta <- fit$theta
    fit <- suppressWarnings(eval(call))
  }
  fit
}
se <- function(v) unname(sqrt(diag(v)))
# MASS's SE.theta, which it takes a step before its estimate, at the estimate.
theta_error <- function(fit) with(fit, sum(prior.weights * (
  trigamma(theta) - trigamma(theta + y) - 1 / theta + 2 / (fitted.values + theta) - (y + theta) / (fitted.values + theta)^2
)))^-0.5
described <- function(fit) {
  is_gamma <- fit$family$family == "Gamma"
  list(
    coef = unname(coef(fit)), classical = se(vcov(fit)), p_value = unname(coef(summary(fit))[, 4]),
    HC0 = se(sandwich(fit)), HC3 = se(vcovHC(fit, "HC3")), cr1 = se(vcovCL(fit, ~firm, type = "HC1")),
    hac = se(NeweyWest(fit, lag = 3, prewhite = FALSE)),
    glance = c(list(deviance = deviance(fit), null_deviance = fit$null.deviance, aic = AIC(fit), bic = BIC(fit)),
               if (is_gamma) list(dispersion = summary(fit)$dispersion), if (!is.null(fit$theta)) list(theta = fit$theta)),
    theta_std_error = if (is.null(fit$theta)) NA else theta_error(fit),
    type2 = na.omit(if (is_gamma) Anova(fit, test.statistic = "F")$F else Anova(fit)$`LR Chisq`),
    cooks_d = unname(cooks.distance(fit))[1:5], std_residual = unname(rstandard(fit))[1:5],
    student_residual = unname(rstudent(fit))[1:5],
    link = unname(sapply(predict(fit, d[1:3, ], se.fit = TRUE)[1:2], identity))
  )
}
models <- list(
  probit = list("b ~ x + g + log(z)", quote(binomial("probit"))),
  cloglog = list("b ~ x + g + offset(log(w))", quote(binomial("cloglog"))),
  log = list("rare ~ z + g", quote(binomial("log"))),
  grouped_logit = list("cbind(s, m - s) ~ x + g", quote(binomial("logit"))),
  grouped_probit = list("cbind(s, m - s) ~ x + g", quote(binomial("probit"))),
  grouped_cloglog = list("cbind(s, m - s) ~ 0 + x + z", quote(binomial("cloglog"))),
  grouped_log = list("cbind(s, m - s) ~ z + g", quote(binomial("log"))),
  gamma = list("y ~ x * g + log(z)", quote(Gamma("log"))),
  weighted_gamma = list("y ~ x + z + offset(log(w))", quote(Gamma("log")), weights = quote(w)),
  negative_binomial = list("n ~ x + g + log(z)", "negative_binomial"),
  weighted_negative_binomial = list("n ~ x + z + offset(log(w))", "negative_binomial", weights = quote(w))
)
fits <- lapply(models, function(model) do.call(fitted_to, model, quote = TRUE))
out <- lapply(fits, described)
out$nested <- list(
  negative_binomial = anova(fitted_to("n ~ x + g", "negative_binomial"), fits$negative_binomial)$`LR stat.`[2],
  gamma = unlist(anova(fitted_to("y ~ x", quote(Gamma("log"))), fits$gamma, test = "F")[2, c("F", "Pr(>F)")], use.names = FALSE)
)
out$profile <- lapply(fits[c("gamma", "probit", "negative_binomial")], function(fit) unname(suppressMessages(confint(fit, "x"))))
suppressMessages(library(glmnet))
for (ratio in c(0, 0.5, 1)) {
  path <- cv.glmnet(as.matrix(d[c("x", "z", "t")]), d$n, family = "poisson", offset = log(d$w), alpha = ratio,
                    lambda = c(2, 0.5, 0.1), foldid = as.integer(factor(d$fold)), thresh = 1e-20, maxit = 1e7)
  out$glmnet[[as.character(ratio)]] <- list(cv_error = path$cvm, coef = as.vector(coef(path, s = "lambda.min")))
}
save_reference(out, "families")
