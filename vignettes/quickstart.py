"""The README's examples: a study of schools, a fit in one line, and the papers' methods."""

from semireg import Study, compare, datasets, llsr

schools = datasets.load_schools()
scores = schools.pop("score")  # pretend that none of the 6,194 schools has been visited

study = Study("score ~ meals + english_learners + college + type", schools, id="school")
sheet = study.draw(60, strata="type")  # which to visit
study.record(sheet.assign(score=scores))  # what the visits found
print(study.mean(), end="\n\n")

print(llsr("ozone ~ temp + wind", datasets.load_airquality()).summary(), end="\n\n")

cars = datasets.hide_labels(datasets.load_auto_mpg(), "mpg", 60)
print(compare("mpg ~ weight + horsepower + model_year", cars))
