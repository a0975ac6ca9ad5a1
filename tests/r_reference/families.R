# Simulate families.csv, and store R's fits to it in families.json.
# Run it from this folder: Rscript families.R. It needs MASS, mgcv and jsonlite.

suppressMessages(library(mgcv))
set.seed(1)

n <- 300
rows <- data.frame(x = rnorm(n), g = sample(c("a", "b", "c"), n, TRUE), u = runif(n))
rows <- within(rows, {
  line <- 0.3 + 0.5 * x + 0.4 * (g == "b") - 0.3 * (g == "c")
  cover <- rbeta(n, 8 * plogis(line), 8 * plogis(-line))
  catch <- rTweedie(exp(line), p = 1.4, phi = 1.5)
  grade <- findInterval(2 * line + rlogis(n), c(-1, 0.3, 1, 2.5)) + 1
  uneven <- rnorm(n, line, exp(-1 + 1.5 * u))
  skewed <- rgamma(n, shape = exp(2 - 2 * u), scale = exp(line) / exp(2 - 2 * u))
  rm(line)
})
numbers <- vapply(rows, is.double, TRUE)
rows[numbers] <- lapply(rows[numbers], signif, 5)
write.csv(rows, "families.csv", row.names = FALSE, quote = FALSE)
rows <- read.csv("families.csv", stringsAsFactors = TRUE)

described <- function(estimate, covariance, fit, ...) {
  list(
    names = names(estimate), estimate = unname(estimate),
    std_error = unname(sqrt(diag(covariance))), llf = as.numeric(logLik(fit)), ...
  )
}
of_gam <- function(fit, ...) described(coef(fit), vcov(fit), fit, ...)

beta <- gam(cover ~ g + x, betar(), rows, method = "REML")
tweedie <- gam(catch ~ g + x, tw(), rows, method = "REML")
ordinal <- MASS::polr(factor(grade) ~ g + x, rows, Hess = TRUE)
found <- list(
  beta = of_gam(beta, precision = beta$family$getTheta(TRUE)),
  tweedie = of_gam(tweedie, power = tweedie$family$getTheta(TRUE), scale = tweedie$reml.scale),
  ordinal = described(c(coef(ordinal), ordinal$zeta), vcov(ordinal), ordinal),
  # With b = 0 the second predictor is the log of the SD.
  gaulss = of_gam(gam(list(uneven ~ g + x, ~u), gaulss(b = 0), rows)),
  # Its second predictor is the log of the squared coefficient of variation.
  gammals = of_gam(gam(list(skewed ~ g + x, ~u), gammals(list("identity", "identity")), rows))
)
jsonlite::write_json(found, "families.json", auto_unbox = TRUE, digits = 8, pretty = TRUE)
