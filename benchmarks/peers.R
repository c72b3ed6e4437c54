# Usage: Rscript peers.R MCMCtobit|MCMCglmm|visits|outcomes|survreg data.csv iterations-or-repeats draws.csv [random]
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
} else if (arguments[1] %in% c("visits", "outcomes")) {  # MCMCglmm, with an unstructured covariance
  suppressMessages(library(MCMCglmm))
  set.seed(1)
  if (arguments[1] == "visits") {
    data <- transform(data, id = factor(id), visit = factor(visit), low = ifelse(y > 0, y, -Inf))
    size <- nlevels(data$visit)
    fixed <- cbind(low, y) ~ arm * visit + x
    errors <- ~us(visit):id
    families <- "cengaussian"
  } else {
    outcomes <- setdiff(names(data), "x")
    size <- length(outcomes)
    for (y in outcomes) data[[paste0("low_", y)]] <- ifelse(data[[y]] > 0, data[[y]], -Inf)
    left <- paste0("low_", outcomes, ", ", outcomes, collapse = ", ")
    fixed <- as.formula(sprintf("cbind(%s) ~ trait - 1 + trait:x", left))
    errors <- ~us(trait):units
    families <- rep("cengaussian", size)
  }
  seconds <- cpu(fit <- MCMCglmm(fixed, rcov = errors, data = data, family = families,
    prior = list(R = list(V = diag(size), nu = size + 1)),
    nitt = count, burnin = count / 10, thin = 1, verbose = FALSE))
  write.csv(cbind(fit$Sol, fit$VCV), arguments[4], row.names = FALSE)
} else {
  library(survival)
  formula <- reformulate(setdiff(names(data), "y"), quote(Surv(y, y > 0, type = "left")))
  seconds <- median(replicate(count, cpu(survreg(formula, data, dist = "gaussian"))))
}
cat(seconds)
