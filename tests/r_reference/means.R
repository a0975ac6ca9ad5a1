# Writes means.csv and means.json for tests/test_adjusted_means.py. Run it in this folder.
suppressMessages({library(emmeans); library(marginaleffects); library(lme4); library(MASS)})
set.seed(1)
n <- 150
d <- data.frame(a = sample(c("p", "q", "r", "s"), n, TRUE, 4:1), b = sample(c("u", "v"), n, TRUE, 1:2))
d$x <- round(rnorm(n) + (d$a == "q"), 3)
d$flag <- rbinom(n, 1, 0.3)
d$hours <- sample(1:5, n, TRUE)
d$site <- sprintf("s%02d", sample(12, n, TRUE))
eta <- 0.4 * d$x + 0.6 * (d$a == "r") - 0.5 * (d$a == "q" & d$b == "v") + 0.2 * d$flag
sites <- rnorm(12, 0, 0.7)[factor(d$site)]
d$y <- round(eta + rnorm(n), 3)
d$z <- round(eta + sites + rnorm(n), 3)
d$event <- rbinom(n, 1, plogis(eta))
d$count <- rpois(n, d$hours * exp(eta))
d$grade <- as.integer(cut(eta + rlogis(n), c(-Inf, -0.5, 1, Inf)))
write.csv(d, "means.csv", row.names = FALSE)

# emmeans has no Satterthwaite df without lmerTest. Kenward and Roger's equal them if balanced.
table_of <- function(grid) {
  s <- as.data.frame(summary(grid, infer = TRUE, type = "response"))
  at <- match("SE", names(s))
  list(estimate = s[[at - 1]], std_error = s$SE, df = pmin(s$df, 1e9), conf_low = s[[at + 2]],
       conf_high = s[[at + 3]], p_value = s$p.value)
}
on_grid <- function(fit, ...) {
  means <- emmeans(fit, ~ a | b, ...)
  list(means = table_of(means), tukey = table_of(pairs(means)),
       holm = table_of(contrast(means, "trt.vs.ctrl", adjust = "holm")),
       planned = table_of(contrast(means, list(first = c(1, -0.5, -0.5, 0)))),
       differences = table_of(contrast(means, interaction = "pairwise", by = NULL, adjust = "holm")),
       alone = table_of(suppressMessages(emmeans(fit, ~ a | x, at = list(x = c(-1, 1)), ...))))
}
on_rows <- function(fit) {
  own <- function(t) list(estimate = t$estimate, std_error = t$std.error)
  means <- avg_predictions(fit, variables = list(a = c("p", "q", "r", "s")))
  list(rows = own(means[order(means$a), ]), row_contrasts = own(avg_comparisons(fit, variables = "a")),
       slope = own(avg_slopes(fit, variables = "x")))
}
fits <- list(
  linear = lm(y ~ a * b + x + flag, d),
  binomial = glm(event ~ a * b + x + flag, binomial, d, epsilon = 1e-12),
  poisson = glm(count ~ a * b + x + flag + offset(log(hours)), poisson, d, epsilon = 1e-12)
)
found <- lapply(fits, function(fit) c(on_grid(fit), on_rows(fit), list(vcov = vcov(fit))))
mixed <- lmer(z ~ a * b + x + flag + (1 | site), d)
found$mixed <- c(on_grid(mixed, lmer.df = "asymptotic"), suppressWarnings(on_rows(mixed)))

gap <- lm(y ~ a * b + x, subset(d, !(a == "r" & b == "v")))
means <- emmeans(gap, ~ a | b)
found$gap <- list(means = table_of(means), tukey = table_of(pairs(means)), test = anova(gap)["a:b", ])

oats <- transform(as.data.frame(nlme::Oats), nitro = factor(nitro))
split <- lmer(yield ~ Variety * nitro + (1 | Block/Variety), oats)
means <- emmeans(split, ~ Variety | nitro)
found$oats <- list(means = table_of(means), tukey = table_of(pairs(means)), tests = joint_tests(split))

chances <- function(fit) {
  s <- as.data.frame(emmeans(fit, ~ grade | a, mode = "prob"))
  list(estimate = s$prob, std_error = s$SE)
}
d$grade <- factor(d$grade)
found$ordinal <- chances(polr(grade ~ a + b + x, d, Hess = TRUE, control = list(reltol = 1e-14)))
found$multinomial <- chances(nnet::multinom(grade ~ a + b + x, d, reltol = 1e-14, trace = FALSE))

found$versions <- lapply(c(emmeans = "emmeans", marginaleffects = "marginaleffects", lme4 = "lme4"),
                         function(name) as.character(packageVersion(name)))
jsonlite::write_json(found, "means.json", digits = I(8), na = "null", auto_unbox = TRUE)
