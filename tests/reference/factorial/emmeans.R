# Run by cases.py. Writes type III tests, estimated marginal means and standardised effects.
library(emmeans)
options(contrasts = c("contr.sum", "contr.poly"))
data <- read.csv("experiment.csv", stringsAsFactors = TRUE)
centred <- transform(data, x = x - mean(x))

tests <- function(formula) {
  # Without the main effect of c, centring x would change the model.
  rows <- if (formula == "y ~ x + c:x") data else centred
  table <- car::Anova(lm(formula, rows), type = 3)
  table <- table[!rownames(table) %in% c("(Intercept)", "Residuals"), ]
  list(term = rownames(table), f = table$F, df = table$Df, p = table$Pr)
}
formulas <- c("y ~ a*b*c + x", "y ~ a*c*x", "y ~ a + a:c", "y ~ c*x + b*c", "y ~ x + c:x")

fit <- lm(y ~ a * b * c + a * x + I(x^2), data)
means <- function(grid) with(summary(grid), list(estimate = emmean, std_error = SE))
differences <- function(grid) with(summary(grid), list(estimate = estimate, std_error = SE))
by_a <- emmeans(fit, ~a)
ml_sigma <- sqrt(mean(residuals(fit)^2))
sizes <- summary(eff_size(by_a, ml_sigma, df.residual(fit), method = "revpairwise"))
answers <- list(
  tests = sapply(formulas, tests, simplify = FALSE),
  means = list(a = means(by_a), "b c" = means(emmeans(fit, ~ c * b))),
  a_by_b = differences(contrast(emmeans(fit, ~ a | b), "revpairwise")),
  slope = with(summary(emtrends(fit, ~1, "x", delta.var = 1e-6)),
    list(estimate = x.trend, std_error = SE)),
  size = list(estimate = sizes$effect.size, std_error = sizes$SE))
jsonlite::write_json(answers, commandArgs(trailingOnly = TRUE)[1], digits = I(10), pretty = TRUE)
