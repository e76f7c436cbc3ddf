# Writes survey.csv (simulated) and ols.json: Rscript tests/reference/ols.R
source("tests/reference/common.R")
set.seed(1)
n <- 240
d <- data.frame(
  x = round(rnorm(n, 5, 2), 3), z = round(rexp(n) + 0.1, 3), u.v = sample(1:30, n, TRUE),
  g = sample(c("a", "b", "c"), n, TRUE), h = sample(c("u", "v"), n, TRUE),
  k = sample(LETTERS[1:11], n, TRUE), m = sample(c(10, 2, 33, 4), n, TRUE),
  w = round(runif(n, 0.2, 3), 2), c = sample(1:4, n, TRUE), t = sample(n),
  firm = sample(1:60, n, TRUE), fold = sample(rep(1:5, length.out = n))
)
d$y <- round(with(d, 12 + 0.8 * x - 0.05 * x^2 + z * (g == "b") + rnorm(11)[factor(k)] / 2 +
  sin(t / 9) + rnorm(n) * (0.5 + z / 2)), 3)
d$b <- rbinom(n, 1, plogis(with(d, -2 + 0.5 * x - 0.6 * z + (g == "c"))))
write.csv(d, "tests/reference/survey.csv", row.names = FALSE, quote = FALSE)
d <- survey()

formulas <- c(
  "y ~ x", "y ~ 1", "y ~ 0 + x", "y ~ x - 1 + z", "y ~ -1 + g + h", "y ~ 0 + x + k", "y ~ x * g",
  "y ~ g * x", "y ~ g:x", "y ~ g:h", "y ~ 0 + g:h", "y ~ g / x", "y ~ g / h", "y ~ k / x", "y ~ x * k",
  "y ~ k * h", "y ~ k + factor(u.v)", "y ~ x * k + z * factor(m)", "y ~ h %in% g + g", "y ~ (g + h) / x",
  "y ~ (x + z + g)^2", "y ~ (x + z + g + h)^3 - x:z", "y ~ x:z + z + x", "y ~ g * h * x - g:h",
  "y ~ x:g + x:h", "y ~ g:h:x + g:h", "y ~ (x + z):(g + h)", "y ~ 0 + x:g + h", "y ~ z:x:g + x:z + h:g",
  "log(y) ~ log(z) + sqrt(u.v) + exp(x / 10) + abs(x - 5)", "y ~ log2(z) + log10(u.v) + log1p(w) + log(t, 3)",
  "y ~ x + I(x^2) + I(x^3)", "y ~ I(x^2) + x", "y ~ I(x * z) + I(x / z) + I(-x^2 + 2^z)", "y ~ I(x > 5) * z",
  "y ~ I(x > 4 & !(z < 1) | g == 'a')", "y ~ I(x - mean(x)) + I((z - median(z))^2 / sd(z))",
  "y ~ scale(x) * scale(z, center = FALSE)", "y ~ poly(x, 3)", "y ~ poly(x, 2) * g", "y ~ g:poly(x, 2)",
  "y ~ poly(x, 2) * poly(z, 2)", "y ~ poly(x, 3, raw = TRUE) * h", "y ~ poly(scale(log(z)), 2)",
  "y ~ ns(x, 4)", "y ~ ns(x, df = 3) * h + ns(z, knots = c(0.5, 2))",
  "y ~ ns(x, df = 3, Boundary.knots = c(2, 8))", "y ~ x + offset(z)", "y ~ x + offset(log(z)) + offset(w)",
  "y ~ . - k - t", "log(y) ~ . - k + x:z", "y ~ x + I(2 * x) + z", "y ~ x + z + I(x + z) * w",
  "y ~ C(g, sum) * x", "y ~ C(k, sum) * h + C(k, sum):x", "I(y / z) ~ factor(m) + factor(x > 5)"
)
new <- d[c(3, 50, 121, 200), ]
new$x <- new$x + c(0, 0.5, 9, -0.25)
results <- lapply(formulas, function(text) {
  fit <- lm(as.formula(text), d)
  # R counts an offset as explained variation; betahat measures the terms alone.
  s <- summary(fit)
  plain <- is.null(fit$offset)
  kept <- !is.na(coef(fit))
  pad <- function(values) I(replace(rep(NA, length(kept)), kept, values))
  # R relearns mean() and nested scale() on new data, so those predictions are no reference.
  frozen <- !grepl("mean\\(|poly\\(scale", text)
  bands <- function(kind) if (frozen) unname(suppressWarnings(predict(fit, new, interval = kind, level = 0.9)))
  Filter(Negate(is.null), list(
    names = I(names(coef(fit))), estimate = I(unname(coef(fit))), std_error = pad(s$coefficients[, 2]),
    p_value = pad(s$coefficients[, 4]), conf_low = I(unname(confint(fit)[, 1])),
    glance = Filter(Negate(is.null), list(
      df_residual = fit$df.residual, sigma = s$sigma, log_lik = c(logLik(fit)), aic = AIC(fit), bic = BIC(fit),
      r_squared = if (plain) s$r.squared, adj_r_squared = if (plain) s$adj.r.squared,
      f_statistic = if (plain) unname(s$fstatistic[1])
    )),
    fitted = unname(fitted(fit)[1:3]), confidence = bands("confidence"), prediction = bands("prediction")
  ))
})
save_reference(setNames(results, formulas), "ols")
