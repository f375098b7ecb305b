"""The scikit-learn estimators."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import mfnode
from mfnode.tabular.models.estimators import MeanFieldClassifier, MeanFieldRegressor

QUICK = {"training.time": 0.4, "replicates": 1, "network.particles": 4, "data.encoding": "plain"}


@pytest.mark.parametrize("estimator", [MeanFieldRegressor, MeanFieldClassifier])
def test_scikit_learns_checks_pass(estimator):
    results = check_estimator(estimator(QUICK), on_fail=None, on_skip=None)
    assert {each["check_name"]: each["exception"] for each in results if each["status"] == "failed"} == {}
    assert sum(each["status"] == "passed" for each in results) > 40


@pytest.mark.parametrize("estimator", [MeanFieldRegressor, MeanFieldClassifier])
def test_a_grid_search_over_a_pipeline_finds_the_trained_network(estimator):
    x = np.random.default_rng(0).normal(size=(200, 2))
    y = x[:, 0] * x[:, 1] if estimator is MeanFieldRegressor else np.where(x[:, 0] * x[:, 1] > 0, "NA", "na")
    grid = [{"replicates": 1, "training.time": time} for time in (0.4, 60)]
    pipeline = make_pipeline(StandardScaler(), estimator())
    search = GridSearchCV(pipeline, {f"{pipeline.steps[1][0]}__settings": grid}, cv=2, refit=False).fit(x, y)
    assert search.best_index_ == 1 and search.best_score_ > 0.8


def test_a_data_frame_is_read_as_fit_reads_it(root):
    table = pd.read_csv(root / "data/penguins.csv").dropna(subset="body_mass_g")[::3]
    x, y = table.drop(columns="body_mass_g"), table["body_mass_g"]
    expected = mfnode.predict(mfnode.fit(x, y, settings=QUICK), x)["prediction"]
    np.testing.assert_array_equal(MeanFieldRegressor(QUICK).fit(x, y).predict(x), expected)
