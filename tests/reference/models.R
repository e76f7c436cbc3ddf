# Writes models.json: Rscript tests/reference/models.R
source("tests/reference/common.R")
suppressMessages({library(sandwich); library(car); library(glmnet); library(brglm2)})
d <- survey()
tight <- list(epsilon = 1e-15, maxit = 100)
# glm's covariance lags one step behind its estimate, so each fit restarts from its own answer.
logit <- function(formula, ...) {
  call <- as.call(c(quote(glm), formula, quote(binomial), quote(d), control = quote(tight), ...))
  call$start <- coef(suppressWarnings(eval(call)))
  suppressWarnings(eval(call))
}
se <- function(v) unname(sqrt(diag(v)))
out <- list()
for (text in c("b ~ x * g + log(z) + I(x^2)", "b ~ 0 + x + z", "b ~ x + k + offset(z / 4)")) {
  fit <- logit(as.formula(text))
  out$logit[[text]] <- list(
    coef = unname(coef(fit)), se = se(vcov(fit)), hc3 = se(vcovHC(fit, "HC3")), cr1 = se(vcovCL(fit, ~firm, type = "HC1")),
    glance = list(deviance = deviance(fit), null_deviance = fit$null.deviance, aic = AIC(fit), bic = BIC(fit),
                  auc = unname(wilcox.test(fitted(fit)[d$b == 1], fitted(fit)[d$b == 0])$statistic) / sum(d$b) / sum(1 - d$b)),
    type1 = anova(fit)$Deviance[-1], type2 = Anova(fit)$`LR Chisq`,
    link = unname(sapply(predict(fit, d[1:3, ], se.fit = TRUE)[1:2], identity))
  )
}
weighted <- logit(b ~ x + z, weights = quote(w))
out$weighted_logit <- list(coef = unname(coef(weighted)), se = se(vcov(weighted)), hc2 = se(vcovHC(weighted, "HC2")))

fit <- logit(b ~ x + z)
x <- model.matrix(fit)
profile_limit <- function(j, side) {
  gap <- function(v) glm.fit(x[, -j], d$b, offset = v * x[, j], family = binomial(), control = tight)$deviance - deviance(fit) - qchisq(0.95, 1)
  uniroot(gap, sort(coef(fit)[j] + c(0, side * 4 * se(vcov(fit))[j])), tol = 1e-12)$root
}
out$profile <- outer(1:3, c(-1, 1), Vectorize(profile_limit))

# Marginal effects and their gradients by central differences.
fit <- logit(b ~ x * g + log(z) + I(x^2) + w)
mean_at <- function(beta, data) mean(plogis(model.matrix(delete.response(terms(fit)), data, xlev = fit$xlevels) %*% beta))
effects <- function(beta) {
  slope <- function(name) diff(sapply(c(-1e-4, 1e-4), function(h) { d[[name]] <- d[[name]] + h; mean_at(beta, d) })) / 2e-4
  level <- function(value) mean_at(beta, transform(d, g = value)) - mean_at(beta, transform(d, g = "a"))
  c(slope("x"), level("b"), level("c"), slope("z"), slope("w"))
}
steps <- diag(1e-4 * se(vcov(fit)))
gradient <- apply(steps, 1, function(h) (effects(coef(fit) + h) - effects(coef(fit) - h)) / (2 * sum(h)))
out$logit_effects <- list(estimate = effects(coef(fit)), se = se(gradient %*% vcov(fit) %*% t(gradient)))

firth <- function(formula, data) {
  fit <- glm(formula, binomial, data, method = "brglmFit", type = "MPL_Jeffreys", epsilon = 1e-12, maxit = 1000)
  list(coef = unname(coef(fit)), se = se(vcov(fit)))
}
out$firth <- firth(b ~ x + z + g, d)
out$firth_separated <- firth(b ~ x, data.frame(x = rep(0:1, each = 4), b = c(0, 1, 0, 1, 1, 1, 1, 1)))

x <- model.matrix(~ x * g + z + I(x^2) + k, d)[, -1]
lambda <- c(0.3, 0.1, 0.03, 0.01, 0.003)
for (family in c("gaussian", "binomial")) for (alpha in c(0, 0.4, 1)) for (weighted in c(FALSE, TRUE)) {
  w <- if (weighted) d$w else rep(1, nrow(d))
  y <- if (family == "gaussian") d$y else d$b
  # glmnet divides a Gaussian ridge penalty by sd(y), so the mix is restated to undo that.
  s <- if (family == "gaussian") sqrt(weighted.mean((y - weighted.mean(y, w))^2, w)) else 1
  total <- alpha + (1 - alpha) * s
  fit <- glmnet(x, y, family, w, alpha = alpha / total, lambda = lambda * total, thresh = 1e-22, maxit = 1e8, standardize = !weighted)
  entry <- list(path = unname(t(as.matrix(coef(fit)))))
  if (alpha == 1 || family == "binomial") {
    cv <- cv.glmnet(x, y, w, family = family, alpha = alpha, lambda = lambda, foldid = d$fold, thresh = 1e-22, maxit = 1e8, standardize = !weighted)
    entry <- c(entry, list(cv_error = cv$cvm, std_error = cv$cvsd, best = cv$lambda.min, simplest = cv$lambda.1se))
  }
  out$penalised[[paste(family, alpha, weighted)]] <- entry
}
out$lambda_max <- glmnet(x, d$y)$lambda[1]

out$degree_errors <- sapply(1:10, function(degree) mean(unlist(lapply(1:5, function(fold) {
  held <- d$fold == fold
  (d$y[held] - predict(lm(y ~ poly(x, degree) + g, d[!held, ]), d[held, ]))^2
}))))
save_reference(out, "models")
