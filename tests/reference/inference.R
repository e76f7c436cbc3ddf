# Writes inference.json: Rscript tests/reference/inference.R
source("tests/reference/common.R")
suppressMessages({library(sandwich); library(car); library(estimatr); library(emmeans); library(clubSandwich); library(lmtest)})
d <- survey()
se <- function(v) unname(sqrt(diag(v)))
f <- y ~ x * g + log(z) + I(x^2)
out <- list()
for (weighted in c(FALSE, TRUE)) {
  d$W <- if (weighted) d$w else 1
  fit <- lm(f, d, weights = W)
  ordered <- lm(f, d[order(d$t), ], weights = W)
  covariances <- c(
    list(classical = vcov(fit)),
    sapply(c("HC0", "HC1", "HC2", "HC3"), function(type) vcovHC(fit, type), simplify = FALSE),
    list(
      HAC = NeweyWest(ordered, lag = 5, prewhite = FALSE, adjust = FALSE),
      CR1 = vcovCL(fit, ~firm, type = "HC1"), two_way = vcovCL(fit, ~ firm + u.v, type = "HC1", multi0 = FALSE)
    )
  )
  errors <- lapply(covariances, function(v) {
    joint <- linearHypothesis(fit, c("x = 2*log(z) + 0.1", "x:gb = x:gc"), vcov. = v)
    list(se = se(v), joint = joint$F[2], overall = waldtest(fit, vcov = v)$F[2], type2 = head(Anova(fit, vcov. = v)$F, -1))
  })
  cr2 <- lapply(list(few = "k", some = "u.v"), function(name) {
    d$cl <- d[[name]]
    robust <- lm_robust(f, d, weights = W, clusters = cl, se_type = "CR2")
    v <- vcovCR(fit, cluster = d$cl, type = "CR2", inverse_var = FALSE)
    joint <- Wald_test(fit, constrain_zero(c("x:gb", "x:gc")), v, test = c("HTZ", "Naive-F"))
    list(se = unname(robust$std.error), df = unname(robust$df), p = unname(robust$p.value),
         joint = joint$Fstat[joint$test == "Naive-F"], joint_p = joint$p_val[joint$test == "HTZ"])
  })
  unbalanced <- y ~ g * h * x + k
  sums <- lm(unbalanced, d, weights = W, contrasts = list(g = contr.sum, h = contr.sum, k = contr.sum))
  third <- Anova(sums, type = 3)[-1, ]
  tables <- lapply(list(anova(sums), Anova(sums), third), function(a) list(ss = a$`Sum Sq`, df = a$Df, p = a$`Pr(>F)`))
  small <- lm(y ~ x + g, d, weights = W)
  new <- d[1:3, ]
  slope <- summary(emtrends(fit, ~g, var = "x", at = list(x = mean(d$x)), delta.var = 1e-7))
  shares <- as.vector(prop.table(table(d$g)))
  trend <- summary(contrast(emtrends(fit, ~g, var = "x", at = list(x = mean(d$x)), delta.var = 1e-7), list(shares)))
  levels <- summary(contrast(emmeans(fit, ~g, at = list(x = mean(d$x))), "trt.vs.ctrl"))
  b <- setNames(coef(fit), paste0("b", seq_along(coef(fit))))
  turn <- deltaMethod(b, sprintf("-(b2 + %.17g * b7 + %.17g * b8) / (2 * b6)", shares[2], shares[3]), vcov. = unname(vcov(fit)))
  out[[if (weighted) "weighted" else "plain"]] <- list(
    coef = unname(coef(fit)), errors = errors, cr2 = cr2, anova = tables,
    glance = list(r_squared = summary(fit)$r.squared, sigma = sigma(fit), log_lik = c(logLik(fit)), aic = AIC(fit), bic = BIC(fit)),
    nested = unlist(anova(small, fit)[2, c("Df", "Sum of Sq", "F", "Pr(>F)")], use.names = FALSE),
    nested_hc3 = waldtest(small, fit, vcov = vcovHC)$F[2],
    prediction = unname(predict(fit, new, interval = "prediction", weights = new$W)),
    effects = list(estimate = c(trend$estimate, levels$estimate), se = c(trend$SE, levels$SE)),
    turning_point = c(turn$Estimate, turn$SE)
  )
}
within <- lm_robust(y ~ x + z + k, d, clusters = k, se_type = "CR2")
out$cr2_fixed_effects <- list(se = unname(within$std.error[2:3]), df = unname(within$df[2:3]))

empty <- subset(d, !(g == "c" & h == "v"))
out$empty_cell <- suppressMessages(Anova(lm(y ~ g * h + x, empty)))[, c("Sum Sq", "Df")]
names(out$empty_cell) <- c("ss", "df"); out$empty_cell <- as.list(out$empty_cell)

logged <- lm(log(y) ~ x + g, d)
medians <- exp(predict(logged, d[1:3, ], interval = "prediction"))
out$log_response <- unname(cbind(medians, medians[, 1] * mean(exp(resid(logged)))))
save_reference(out, "inference")
