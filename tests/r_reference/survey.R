# Writes survey.csv and survey.json for tests/test_study_estimates.py. Run it in this folder.
# The fit is a straight line in x, whose leave-one-out residuals come from lm's leverages.
suppressMessages(library(survey))
set.seed(1)
n <- 300
d <- data.frame(x = round(rnorm(n), 3), z = round(rnorm(n), 3), site = (seq_len(n) - 1) %/% 5)
d$region <- c("east", "north", "west")[1 + (d$x > -0.5) + (d$x > 0.8)]
d$y <- round(exp(0.5 * d$x + 0.3 * d$z + rnorm(n, 0, 0.3)), 3)
d$size <- as.vector(table(d$region)[d$region])
d$p <- round(0.1 + 0.3 * rank(d$z) / n, 4)
d$stratified <- ave(runif(n), d$region, FUN = rank) <= c(east = 10, north = 15, west = 35)[d$region]
d$unequal <- runif(n) < d$p
d$clustered <- d$site %in% sample(0:59, 14)
write.csv(d, "survey.csv", row.names = FALSE)

answers <- function(drawn, plan, unit) {
  s <- d[drawn, ]
  s$unit <- unit[drawn]
  line <- lm(y ~ x, s)
  s$r <- sapply(seq_len(nrow(s)), function(i) s$y[i] - predict(lm(y ~ x, s[s$unit != s$unit[i], ]), s[i, ]))
  design <- plan(s)
  others <- weights(design) * n / sum(weights(design)) - 1
  filled <- d
  filled$y[!drawn] <- predict(line, d[!drawn, ]) + predict(lm(r ~ 1, s, weights = others), d[!drawn, ])
  mean <- mean(filled$y)
  filled$y[!drawn] <- predict(line, d[!drawn, ]) + predict(lm(r ~ z, s, weights = others), d[!drawn, ])
  plain <- svymean(~y, design)
  list(
    mean = mean, std_error = SE(svymean(~r, design))[[1]],
    labels_only = coef(plain)[[1]], labels_only_std_error = SE(plain)[[1]],
    share = coef(svymean(~ as.numeric(y > 1.2), design))[[1]],
    quantiles = unname(coef(svyquantile(~y, design, c(0.33, 0.77), qrule = "math"))),
    by_region = unname(coef(svyby(~y, ~region, design, svymean))),
    coefficients = unname(coef(lm(y ~ z, filled))),
    coefficient_errors = unname(SE(svyglm(r ~ z, design))),
    gamma = unname(coef(svyglm(y ~ z + x, design, family = Gamma("log"), epsilon = 1e-14)))
  )
}
rows <- seq_len(n)
found <- list(
  stratified = answers(d$stratified, function(s) svydesign(~1, strata = ~region, fpc = ~size, data = s), rows),
  unequal = answers(d$unequal, function(s) svydesign(~1, fpc = ~p, pps = "brewer", data = s), rows),
  clustered = answers(d$clustered, function(s) svydesign(~site, fpc = rep(60, nrow(s)), data = s), d$site),
  version = as.character(packageVersion("survey"))
)
jsonlite::write_json(found, "survey.json", auto_unbox = TRUE, digits = 10, pretty = TRUE)
