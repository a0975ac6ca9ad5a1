# Simulate dependence.csv, and store R's fits to it in dependence.json.
# Run it from this folder: Rscript dependence.R. It needs lme4, nlme, glmmTMB and jsonlite.

suppressMessages({
  library(lme4)
  library(glmmTMB)
})
set.seed(1)

groups <- 24
times <- 20
rows <- expand.grid(t = seq_len(times), g = sprintf("g%02d", seq_len(groups)))
own <- matrix(rnorm(3 * groups), groups) %*% chol(matrix(c(4, 1, -1, 1, 1, 0, -1, 0, 2), 3) / 5)
series <- function(rho) c(replicate(groups, arima.sim(list(ar = rho), times, sd = sqrt(1 - rho^2))))
rows <- within(rows, {
  x <- rnorm(groups * times)
  f <- sample(c("a", "b"), groups * times, TRUE)
  year <- 2000 + t
  line <- 0.5 + 0.4 * x
  varied <- line + own[g, 1] + own[g, 2] * x
  slopes <- varied + own[g, 3] * (f == "b") + rnorm(groups * times, 0, 0.6)
  growth <- line + own[g, 1] + own[g, 2] * (t - 10) / 5 + rnorm(groups * times, 0, 0.6)
  count <- rpois(groups * times, exp(varied))
  hits <- rbinom(groups * times, 8, plogis(varied - 0.5))
  serial <- line + series(0.7) + rnorm(groups * times, 0, 0.5)
  nested <- serial + own[g, 1]
  negative <- line + series(-0.6) + rnorm(groups * times, 0, 0.5)
  visits <- rpois(groups * times, exp(1 + line + 0.6 * series(0.7)))
  uneven <- t + runif(groups * times, 0, 0.9)
  rm(line, varied)
})
rows <- rows[runif(nrow(rows)) < 0.85, ]
numbers <- vapply(rows, is.double, TRUE)
rows[numbers] <- lapply(rows[numbers], round, 3)
write.csv(rows, "dependence.csv", row.names = FALSE, quote = FALSE)
rows <- read.csv("dependence.csv", stringsAsFactors = TRUE)
rows$time <- factor(rows$t, seq_len(times))

# `parameters` are in the order of semireg's covariance_parameters.
described <- function(estimate, covariance, parameters, ...) {
  list(
    estimate = unname(estimate), std_error = unname(sqrt(diag(as.matrix(covariance)))),
    parameters = unname(parameters), ...
  )
}
of_lme4 <- function(fit) {
  effects <- as.data.frame(ranef(fit))
  described(
    fixef(fit), vcov(fit), as.data.frame(VarCorr(fit))$sdcor,
    effects = effects$condval, effect_errors = effects$condsd
  )
}
of_tmb <- function(formula, family = gaussian()) {
  fit <- glmmTMB(formula, rows, family, REML = TRUE)
  parts <- unlist(lapply(VarCorr(fit)$cond, function(one) {
    c(attr(one, "stddev")[1], if (nrow(one) > 1) attr(one, "correlation")[2, 1])
  }))
  noise <- if (family$family == "gaussian") sigma(fit)
  described(fixef(fit)$cond, vcov(fit)$cond, c(parts, noise))
}
of_gls <- function() {
  within <- nlme::corExp(c(3, 0.2), ~ uneven | g, nugget = TRUE)
  fit <- nlme::gls(serial ~ x, rows, within)
  shape <- coef(fit$modelStruct$corStruct, unconstrained = FALSE)
  sds <- fit$sigma * sqrt(c(1 - shape[[2]], shape[[2]]))
  gap <- unname(quantile(unlist(tapply(rows$uneven, rows$g, diff)), 0.5, type = 1))
  described(coef(fit), vcov(fit), c(sds[1], exp(-gap / shape[[1]]), sds[2]))
}

found <- list(
  "slopes ~ linear(x) + (x | g)" = of_lme4(lmer(slopes ~ x + (x | g), rows)),
  "slopes ~ linear(x) + (x + f | g)" = of_lme4(lmer(slopes ~ x + (x + f | g), rows)),
  "slopes ~ linear(x) + (0 + f | g)" = of_lme4(lmer(slopes ~ x + (0 + f | g), rows)),
  "growth ~ linear(x + t) + (t | g)" = of_lme4(lmer(growth ~ x + t + (t | g), rows)),
  "count ~ linear(x) + (x | g)" = of_lme4(glmer(count ~ x + (x | g), rows, poisson)),
  "cbind(hits, 8 - hits) ~ linear(x) + (x | g)" =
    of_lme4(glmer(cbind(hits, 8 - hits) ~ x + (x | g), rows, binomial)),
  "serial ~ linear(x) + ar1(t | g)" = of_tmb(serial ~ x + ar1(time + 0 | g)),
  "negative ~ linear(x) + ar1(t | g)" = of_tmb(negative ~ x + ar1(time + 0 | g)),
  "nested ~ linear(x) + (1 | g) + ar1(t | g)" = of_tmb(nested ~ x + (1 | g) + ar1(time + 0 | g)),
  "visits ~ linear(x) + ar1(t | g)" = of_tmb(visits ~ x + ar1(time + 0 | g), poisson()),
  "serial ~ linear(x) + ar1(uneven | g)" = of_gls()
)
# glmer maximizes the likelihood itself, where these take the restricted one, as semireg does.
found[[5]]$restricted <- fixef(glmmTMB(count ~ x + (x | g), rows, poisson, REML = TRUE))$cond
found[[6]]$restricted <-
  fixef(glmmTMB(cbind(hits, 8 - hits) ~ x + (x | g), rows, binomial, REML = TRUE))$cond
jsonlite::write_json(found, "dependence.json", digits = I(6))
