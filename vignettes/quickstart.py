"""Model ozone from temperature and wind, using the 37 days that have no ozone reading too."""

from semireg import datasets, llsr

fit = llsr("ozone ~ temp + wind", datasets.load_airquality())
print(fit.summary())
