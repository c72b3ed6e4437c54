# Usage: Rscript peers.R MCMCtobit|MCMCglmm|survreg data.csv iterations-or-repeats draws.csv [random]
# Prints the CPU seconds of one call. Reading the data and loading packages are not counted.
arguments <- commandArgs(trailingOnly = TRUE)
data <- read.csv(arguments[2])
count <- as.integer(arguments[3])
cpu <- function(call) sum(system.time(call)[1:2])

if (arguments[1] == "MCMCtobit") {
  suppressMessages(library(MCMCpack))
  seconds <- cpu(draws <- MCMCtobit(y ~ ., data, below = 0, burnin = count / 10, mcmc = count, seed = 1))
  write.csv(as.matrix(draws), arguments[4], row.names = FALSE)
} else if (arguments[1] == "MCMCglmm") {
  suppressMessages(library(MCMCglmm))
  data <- transform(data, a = factor(a), b = factor(b), low = ifelse(y > 0, y, -Inf))
  set.seed(1)
  fixed <- cbind(low, y) ~ t + x
  prior <- NULL
  if (grepl("t * x", arguments[5], fixed = TRUE)) {  # its default priors let these become singular
    fixed <- cbind(low, y) ~ t * x
    expanded <- list(V = diag(4), nu = 5, alpha.mu = rep(0, 4), alpha.V = 25 * diag(4))
    prior <- list(R = list(V = 1, nu = 0.002), G = list(G1 = expanded, G2 = expanded))
  }
  seconds <- cpu(fit <- MCMCglmm(fixed, as.formula(arguments[5]), data = data, prior = prior,
    family = "cengaussian", nitt = count, burnin = count / 10, thin = 1, verbose = FALSE))
  write.csv(cbind(fit$Sol, fit$VCV), arguments[4], row.names = FALSE)
} else {
  library(survival)
  formula <- reformulate(setdiff(names(data), "y"), quote(Surv(y, y > 0, type = "left")))
  seconds <- median(replicate(count, cpu(survreg(formula, data, dist = "gaussian"))))
}
cat(seconds)
