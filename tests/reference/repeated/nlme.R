# Run by cases.py. Writes each fit's log-likelihood and estimates, by maximum likelihood.
library(nlme)
depression <- transform(read.csv("depression.csv"), place = month / 2)
follicles <- read.csv("follicles.csv")
exact <- glsControl(tolerance = 1e-10, msTol = 1e-12, maxIter = 500, msMaxIter = 500)

entry <- function(name, fit, values) {
  numbers <- paste(sprintf('"%s": %.10g', names(values), values), collapse = ", ")
  sprintf('"%s": {"loglik": %.8f, "coef": {%s}}', name, logLik(fit), numbers)
}
parts <- function(fit, part, ...) coef(fit$modelStruct[[part]], unconstrained = FALSE, ...)

trial <- gls(bdi ~ pre + treatment * visit, depression, method = "ML", control = exact,
  correlation = corSymm(form = ~ place | id), weights = varIdent(form = ~ 1 | visit))
cycle <- lme(follicles ~ day, follicles, ~ 1 | Mare, corCAR1(form = ~ day | Mare), method = "ML")
entries <- c(
  entry("unstructured", trial, c(pre = coef(trial)[["pre"]],
    "treatment[T.TAU]:visit[T.m8]" = coef(trial)[["treatmentTAU:visitm8"]],
    "sigma[m6]" = trial$sigma * parts(trial, "varStruct")[["m6"]],
    "cor[m2,m8]" = parts(trial, "corStruct")[3], "cor[m4,m6]" = parts(trial, "corStruct")[4])),
  entry("serial", cycle, c(day = fixef(cycle)[["day"]], sigma = cycle$sigma,
    phi = parts(cycle, "corStruct")[[1]], "Mare:sd(Intercept)" = sqrt(getVarCov(cycle)[1]))))
writeLines(c("{", paste(entries, collapse = ",\n"), "}"), commandArgs(trailingOnly = TRUE)[1])
