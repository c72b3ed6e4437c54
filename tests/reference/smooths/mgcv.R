# mgcv's answers for the data of cases.py, which says how to run this.
library(mgcv)
arguments <- commandArgs(trailingOnly = TRUE)
periods <- c(season = 365, nottem = 12)

answer <- function(name, censored) {
  data <- read.csv(file.path(arguments[1], paste0(name, ".csv")))
  if (name %in% names(periods)) {
    data$x <- data[[1]] %% periods[[name]]
    # Twelve knots, of which the ends are one, leave ten columns, as five harmonics do.
    formula <- response ~ s(x, bs = "cc", k = 12)
    knots <- list(x = seq(0, periods[[name]], length.out = 12))
  } else {
    # mgcv takes the variables in the units that they come in.
    data$u <- as.vector(scale(data$u))
    data$v <- as.vector(scale(data$v))
    formula <- response ~ s(u, v)
    knots <- NULL
  }
  data$response <- data$y
  if (censored) {
    data$response <- cbind(pmax(data$y, data$lower), ifelse(data$y <= data$lower, -Inf, data$y))
  }
  family <- if (censored) cnorm() else gaussian()
  fit <- gam(formula, family = family, data = data, knots = knots, method = "ML")
  # Unconditional errors include the uncertainty of the smoothness, as those of mle() do.
  curve <- predict(fit, data[data$compared == 1, ], se.fit = TRUE, unconditional = TRUE)
  list(
    sigma = if (censored) fit$family$getTheta(TRUE) else sqrt(fit$sig2),
    curve = as.vector(curve$fit),
    std_error = as.vector(curve$se.fit)
  )
}

answers <- list(mgcv = as.character(packageVersion("mgcv")))
for (name in c("season", "nottem", "bump", "quakes", "few_quakes")) {
  answers[[name]] <- list(exact = answer(name, FALSE), censored = answer(name, TRUE))
}
jsonlite::write_json(answers, arguments[2], digits = I(6), auto_unbox = TRUE, pretty = TRUE)
