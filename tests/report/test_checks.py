"""The summary's notes on stray labels and unsuitable models: present only when due."""

import re

import numpy as np
import pandas as pd
import pytest

import semireg
from semireg import datasets, llr, llsr

ROUTINE = ("The same labels", "LOOCV is approximate", "The held-out error", "The unlabeled rows")
ESTIMATORS = ["llsr", "llr", "wkr", "llreg", "harmonic", "lwr", "interval_lwr"]


def wave(seed=0, n=60):
    rng = np.random.default_rng(seed)
    x = rng.uniform(size=n)
    return pd.DataFrame(
        {"x": x, "y": 5 + 2 * np.sin(6 * x) + rng.normal(0, 0.3, n)}, 100 + np.arange(n)
    )


def changed(df, rows, change):
    return df.assign(y=df.y.mask(df.index.isin(rows), change(df.y)))


def worries(fit):
    return [note for note in fit.summary().notes if not note.startswith(ROUTINE)]


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.parametrize("change", [lambda y: 100 * y, lambda y: y + 4.5], ids=["gross", "local"])
def test_every_estimator_names_a_stray_label(name, change):
    df = wave()
    row = df.y.idxmin()
    fit = getattr(semireg, name)("y ~ x", changed(df, [row], change), search="auto")
    assert worries(fit)[0].startswith(f"Row {row} is ")
    assert 'family="student"' in worries(fit)[0]


def test_a_stray_label_with_high_leverage_does_not_implicate_its_neighbours():
    df = wave(1).assign(y=lambda df: np.sin(6 * df.x))
    row = df.x.idxmax()
    assert worries(llr("y ~ x", changed(df, [row], lambda y: y + 1), h=0.15))[0].startswith(
        f"Row {row} is "
    )


@pytest.mark.parametrize("scale", [1, 50])
def test_repeated_strays_do_not_mask_each_other(scale):
    df = changed(wave().eval("y = y * @scale"), range(110, 122), lambda y: -777)
    (note,) = worries(llsr("y ~ x", df))
    assert note.startswith("Rows 110, 111, 112, 113, 114 and 7 more are up to")


def test_a_stray_is_seen_through_a_transform_and_in_counts():
    df = changed(wave().round({"y": 0}), [103], lambda y: 876)
    for fit in (llsr("log(y) ~ x", df), llsr("y ~ x", df, family="poisson")):
        assert worries(fit)[0].startswith("Row 103 is")


def test_a_small_level_with_high_labels_holds_no_strays():
    df = wave().assign(g=["high"] * 5 + ["low"] * 55).eval("y = y + 100 * (g == 'high')")
    assert worries(llsr("y ~ s(x) + g", df)) == []


def test_on_a_map_runs_of_residuals_are_not_blamed_on_time():
    (note,) = worries(llsr("log(zinc) ~ linear(sqrt(dist))", datasets.load_meuse()))
    assert "s(x, y)" in note
    assert "ar1" not in note


def test_the_student_family_is_not_offered_to_itself():
    (note,) = worries(llsr("y ~ x", changed(wave(), [107], lambda y: 100 * y), family="student"))
    assert "Row 107" in note
    assert "family=" not in note


def test_honest_labels_are_seldom_called_stray():
    noises = [
        lambda rng, x: rng.normal(size=60),
        lambda rng, x: rng.lognormal(x),
        lambda rng, x: rng.negative_binomial(0.5, 0.1, 60),
        lambda rng, x: 30 * (x > 0.5) + rng.normal(size=60),
    ]
    alarms = np.zeros(len(noises))
    for seed, kind in np.ndindex(10, len(noises)):
        df = wave(seed)
        df["y"] = noises[kind](np.random.default_rng([seed, 1]), df.x.to_numpy())
        alarms[kind] += "student" in " ".join(worries(llsr("y ~ s(x)", df)))
    assert alarms[0] == 0
    assert alarms.sum() <= 3


@pytest.mark.parametrize(
    ("formula", "load"),
    [
        ("y ~ x", wave),
        ("y ~ linear(x)", wave),
        ("accel ~ times", datasets.load_mcycle),
        ("weight ~ length", datasets.load_alligators),
        ("log(ozone) ~ temp + wind", datasets.load_airquality),
    ],
)
def test_ordinary_tables_have_nothing_to_worry_about(formula, load):
    assert worries(llsr(formula, load())) == []


def test_a_binary_or_count_response_is_offered_its_family():
    df = wave()
    df = df.assign(ill=df.x > 0.6, n=np.random.default_rng(0).poisson(5 * df.x), stars=df.y.round())
    assert 'try family="binomial"' in worries(llsr("ill ~ linear(x)", df))[0]
    assert 'try llsr with family="poisson"' in worries(llr("n ~ x", df, h=1))[0]
    assert worries(llsr("n ~ s(x)", df, family="poisson")) == []
    assert worries(llsr("stars ~ s(x)", df)) == []


def test_fitted_values_out_of_range_are_counted():
    df = wave().assign(
        y=lambda df: np.exp(4 * df.x), p=lambda df: 100 / (1 + np.exp(5 - 12 * df.x))
    )
    fit = llsr("y ~ linear(x)", df)
    (note,) = worries(fit)
    assert note.startswith(f"{sum(fit.fittedvalues < 0)} fitted values are negative")
    assert 'family="gamma"' in note
    assert "outside 0 to 100" in worries(llsr("p ~ linear(x)", df))[0]
    assert "outside 0 to 1," in worries(llsr("p ~ linear(x)", df.assign(p=df.p / 100)))[0]
    assert worries(llsr("log(y) ~ linear(I(x**0.5))", df)) == []


def test_overdispersion_is_pearsons():
    rng, df = np.random.default_rng(0), wave(n=150)
    df = df.assign(
        n=rng.negative_binomial(3, 0.25, 150), dead=rng.binomial(20, rng.beta(2, 2, 150))
    )
    fit = llsr("n ~ linear(x)", df, family="poisson")
    (note,) = worries(fit)
    assert f"{sum(fit.resid**2 / fit.fittedvalues) / 148:.1f} times" in note
    assert "negative_binomial" in note
    assert worries(fit.update(family="negative_binomial")) == []
    fit = llsr("cbind(dead, 20 - dead) ~ linear(x)", df.assign(row=df.index), family="binomial")
    assert "add (1 | row)" in worries(fit)[0]
    assert "overdispersed" not in " ".join(worries(fit.update("~ . + (1 | row)")))


def test_a_smooth_that_fills_its_basis_is_named():
    df = wave(n=400).assign(noise=np.random.default_rng(1).normal(0, 0.05, 400))
    (note,) = worries(llsr("y ~ s(x)", df.eval("y = sin(30 * x) + noise")))
    assert "The smooth s(x) uses" in note
    df = df.eval("y = sin(100 * x) + noise")
    assert re.search(r"s\(x\).* miss(es)? finer detail", worries(llsr("y ~ s(x)", df))[0])
    joint = llsr("y ~ x", df, landmarks=30)
    assert "`landmarks`" in worries(joint)[0]
    assert worries(joint.update(landmarks=400)) == []
    few = df.assign(x=(6 * df.x).round()).eval("y = y + 9 * (x % 2) - 20")
    assert worries(llsr("y ~ s(x)", few)) == []


def test_interpolation_and_a_perfect_fit_are_noted():
    assert "passes through its labels" in worries(llr("y ~ x", wave(), h=1e-4))[0]
    assert "computed from the response" in worries(llsr("y ~ x", wave().eval("y = 2 * x")))[0]


def visits(seed, slope_sd):
    rng, g = np.random.default_rng(seed), np.arange(120) // 4
    df = pd.DataFrame({"g": g, "t": rng.normal(size=120), "z": rng.normal(size=120)})
    slopes, levels = rng.normal(1, slope_sd, 30)[g], rng.normal(size=30)[g]
    return df.assign(y=levels + slopes * df.t + rng.normal(0, 0.5, 120))


def test_slopes_that_differ_between_groups_are_noted_until_the_errors_allow_for_them():
    df = visits(0, 1)
    (note,) = worries(llsr("y ~ s(t) + z + (1 | g)", df))
    assert note.startswith("Within levels of g, the residuals slope along t")
    assert worries(llsr("y ~ s(t) + z + (0 + t | g)", df, groups="g")) == []
    assert worries(llsr("y ~ s(t) + z", df, groups="g", cov_type="cluster")) == []
    assert worries(llsr("y ~ s(t) + z", df, groups="g")) == []


def test_the_chicks_slopes_are_noted_beside_the_advice_on_their_family():
    family, slopes = worries(
        llsr("weight ~ time + diet + (1 | chick)", datasets.load_chickweight())
    )
    assert 'family="gamma"' in family
    assert slopes.startswith("Within levels of chick, the residuals slope along time")


def test_groups_with_one_slope_get_no_note():
    fits = [llsr("y ~ linear(t) + linear(z) + (1 | g)", visits(seed, 0)) for seed in range(30)]
    assert not any("slope" in note for fit in fits for note in worries(fit))


def test_a_fit_along_the_rows_shows_no_effects_of_single_pixels():
    video = datasets.load_video_frames()
    fit = llsr("frame ~ .", video.assign(frame=video.frame.sample(10, random_state=0)))
    assert -5 < fit.fittedvalues.min() < 0
    assert "None is shown" in str(fit.summary())
    assert not re.search("pixel_|gamma", str(fit.summary()))


def test_more_landmarks_than_the_penalized_form_takes_are_noted():
    assert "at most 1,000" in worries(llsr("y ~ x", wave(), landmarks=5000))[0]
    assert worries(llsr("y ~ x", wave(), landmarks=1000)) == []


def test_the_share_outside_the_labels_is_that_of_the_predictions_flag():
    df = wave(n=300)
    fit = llsr("y ~ x", df.assign(y=df.y.where(df.x < 0.3).mask(df.index % 2 == 0)))
    share = fit.get_prediction().extrapolated[~fit.labeled].mean()
    assert f"{share:.0%} of the unlabeled rows lie outside" in " ".join(worries(fit))
