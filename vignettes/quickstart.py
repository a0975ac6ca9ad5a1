"""Estimate the mean fuel economy of 392 cars from 40 tests, then model ozone in one line."""

from semireg import datasets, llsr, suggest_labels

cars = datasets.load_auto_mpg()
true_mpg = cars.pop("mpg")  # pretend that none of the 392 cars has been tested
formula = "mpg ~ weight + horsepower + displacement + model_year + origin"

rows = suggest_labels(formula, cars, 40, goal="estimate")  # which to test
cars["mpg"] = true_mpg[rows.index]  # the others stay NaN
fit = llsr(formula, cars)
print(fit.estimate_mean(probability=rows[".probability"]), end="\n\n")

print(llsr("ozone ~ temp + wind", datasets.load_airquality()).summary())
