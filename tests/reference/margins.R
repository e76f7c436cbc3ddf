# Writes margins.json: Rscript tests/reference/margins.R
source("tests/reference/common.R")
suppressMessages(library(emmeans))
d <- survey()
numbers <- function(table, ...) {
  table <- as.data.frame(summary(table, ...))
  unname(as.matrix(table[, which(names(table) == "SE") + c(-1, 0, 2, 3)]))
}
tested <- function(table) cbind(numbers(table, infer = TRUE), summary(table)$p.value)
# emmeans lists later less earlier in another order than ours.
flipped <- function(table) with(list(m = tested(table)), cbind(-m[, 1], m[, 2], -m[, 4], -m[, 3], m[, 5]))
out <- list()
fit <- lm(y ~ g * h + k + x * b + log(z), d)
out$equal <- numbers(emmeans(fit, ~ g | h))
out$equal_at <- numbers(emmeans(fit, ~ x, at = list(x = c(2, 5))))
for (adjust in c("tukey", "holm", "none")) {
  out[[adjust]] <- flipped(pairs(emmeans(fit, ~ k), adjust = adjust))
}
out$control <- tested(contrast(emmeans(fit, ~ g | h), "trt.vs.ctrl", ref = 2, adjust = "sidak"))
logit <- glm(b ~ g * h + x, binomial, d, epsilon = 1e-14)
out$logit <- numbers(emmeans(logit, ~ g, type = "response"))
out$logit_pairs <- flipped(pairs(regrid(emmeans(logit, ~ g))))
cars <- lm(mpg ~ factor(cyl) * factor(gear), example("mtcars"))
out$empty_cell <- flipped(pairs(emmeans(cars, ~ cyl * gear)))
logged <- emmeans(lm(log10(mpg) ~ factor(cyl) + wt, example("mtcars")), ~ cyl, type = "response")
out$geometric <- numbers(logged)
ratios <- contrast(logged, "trt.vs.ctrl", adjust = "none")
out$ratios <- cbind(numbers(ratios, infer = TRUE), summary(ratios)$p.value)
root <- emmeans(lm(sqrt(mpg) ~ factor(cyl) + wt, example("mtcars")), ~ cyl)
out$root_pairs <- flipped(pairs(regrid(root)))
set.seed(1)
out$dunnett <- tested(contrast(emmeans(fit, ~ k), "trt.vs.ctrl", adjust = "mvt"))
save_reference(out, "margins")
