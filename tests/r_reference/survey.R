# Writes survey.csv and survey.json for tests/study/test_against_r.py. Run it in this folder.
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

both <- function(x) list(estimate = as.numeric(coef(x)), std_error = as.numeric(SE(x)))
answers <- function(drawn, plan) {
  design <- plan(transform(d[drawn, ], big = as.numeric(y > 1.2), budget = 3 + abs(z)))
  regions <- svyby(~y, ~region, design, svymean, covmat = TRUE)
  list(
    mean = both(svymean(~y, design)),
    total = both(svytotal(~y, design)),
    ratio = both(svyratio(~y, ~budget, design)),
    share = both(svymean(~big, design)),
    by_region = both(regions),
    contrast = both(svycontrast(regions, c(1, -1, 0))),
    line = both(svyglm(y ~ z, design)),
    as_predictor = both(svyglm(z ~ y + x, design)),
    gamma = both(svyglm(y ~ z + x, design, family = Gamma("log"), epsilon = 1e-14)),
    logistic = both(svyglm(big ~ z, design, family = quasibinomial, epsilon = 1e-14)),
    quantiles = unname(coef(svyquantile(~y, design, c(0.33, 0.77), qrule = "math")))
  )
}
results <- list(
  stratified = answers(d$stratified, function(s) svydesign(~1, strata = ~region, fpc = ~size, data = s)),
  unequal = answers(d$unequal, function(s) svydesign(~1, fpc = ~p, pps = "brewer", data = s)),
  clustered = answers(d$clustered, function(s) svydesign(~site, fpc = rep(60, nrow(s)), data = s)),
  version = as.character(packageVersion("survey"))
)
jsonlite::write_json(results, "survey.json", auto_unbox = TRUE, digits = 10, pretty = TRUE)
