"""`fit` and `predict` as scikit-learn estimators."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_consistent_length, check_is_fitted, validate_data

from mfnode.errors import UserError
from mfnode.spec.merging import merge
from mfnode.tabular.models.fit import fit
from mfnode.tabular.models.predict import predict
from mfnode.tabular.models.validation import FOLDS
from mfnode.tabular.reading.files import LITERAL_ATTRIBUTE
from mfnode.tabular.reading.frames import convert_to_frame, is_frame
from mfnode.torch_state import isolate_torch_state


class _InvalidInput(UserError, ValueError):
    """scikit-learn's callers expect a `ValueError`."""


class _MeanField(BaseEstimator):
    def __init__(self, settings: Mapping[str, Any] | None = None, random_state: Any = 0) -> None:
        self.settings = settings
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        return tags

    def set_params(self, **params: Any) -> Self:
        """Set `params`. `settings__training__time` and `settings__training.time` each set one key of `settings`."""
        nested = {name: params.pop(name) for name in list(params) if name.startswith("settings__")}
        super().set_params(**params)
        if nested:
            keys = {
                name.removeprefix("settings__").replace("__", "."): value for name, value in nested.items()
            }
            self.settings = merge(merge({}, self.settings or {}), keys)
        return self

    def _table(self, X: Any, is_training: bool) -> pd.DataFrame:
        """Return `X` as a data frame whose numbers are all data. Only a data frame may hold words and dates."""
        if is_frame(X):
            X = table = convert_to_frame(X)
            names = getattr(self, "feature_names_in_", [])
            if not is_training and len(names) == table.shape[1] and set(names) == set(table.columns):
                X = table = table[list(names)]
        else:
            table = check_array(
                X,
                accept_sparse="csr",
                ensure_all_finite="allow-nan",
                ensure_min_samples=FOLDS if is_training else 1,
                estimator=self,
            )
            table = pd.DataFrame(table.toarray() if sparse.issparse(table) else table)
        validate_data(self, X, reset=is_training, skip_check_array=True)
        names = getattr(self, "feature_names_in_", [f"x{index}" for index in range(table.shape[1])])
        table = table.set_axis(names, axis=1)
        table.attrs = {LITERAL_ATTRIBUTE: True}
        return table

    def _fit(self, X: Any, y: np.ndarray, classify: bool, params: Mapping[str, Any]) -> Self:
        # `sample_weight` is not in the signature of `fit`, so that meta-estimators resample the rows instead.
        for name, value in params.items():
            if name != "sample_weight" or value is not None:
                raise _InvalidInput(
                    f"{type(self).__name__}.fit does not support `{name}`. It takes X and y, and gives all rows "
                    "the same weight. To weight rows, resample them."
                )
        table, seed = self._table(X, is_training=True), self.random_state
        check_consistent_length(table, y)
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31 - 1)
        # A target's name must not be an input's.
        targets = pd.DataFrame(y, table.index).add_prefix("target#")
        try:
            self.run_ = fit(table, targets, classify=classify, seed=int(seed), settings=self.settings)
        except UserError as error:
            raise _InvalidInput(str(error)) from None
        return self

    def _predicted(self, X: Any, prefix: str) -> np.ndarray:
        check_is_fitted(self)
        try:
            found = predict(self.run_, self._table(X, is_training=False))
        except UserError as error:
            raise _InvalidInput(str(error)) from None
        added = found.iloc[:, self.n_features_in_ :]
        return added.loc[:, added.columns.str.startswith(prefix)].to_numpy(copy=True)


@isolate_torch_state
class MeanFieldRegressor(RegressorMixin, _MeanField):
    """Example 2 with a squared error, as `mfnode.fit` trains it.

    Args:
        settings: keys of a run spec, nested or dotted, in place of `fit`'s defaults.
        random_state: the seed.

    Attributes:
        run_: the run, as `mfnode.fit` returns it.
    """

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any, **params: Any) -> Self:
        y = validate_data(self, y=y, multi_output=True, y_numeric=True, reset=False)
        self._target_shape = y.shape[1:]
        return self._fit(X, y.astype(float), classify=False, params=params)

    def predict(self, X: Any) -> np.ndarray:
        values = self._predicted(X, "prediction")
        return values[:, 1:] if values.shape[1] > 1 else values.reshape(-1, *self._target_shape)


@isolate_torch_state
class MeanFieldClassifier(ClassifierMixin, _MeanField):
    """Example 2 with cross-entropy, as `mfnode.fit` trains it. Its arguments are `MeanFieldRegressor`'s."""

    def fit(self, X: Any, y: Any, **params: Any) -> Self:
        y = validate_data(self, y=y, reset=False)
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise _InvalidInput("y has one class, and classification needs two or more.")
        return self._fit(X, np.char.mod("class %03d", codes), classify=True, params=params)

    def predict_proba(self, X: Any) -> np.ndarray:
        chances = self._predicted(X, "probability_")
        return chances / chances.sum(1, keepdims=True)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def predict(self, X: Any) -> np.ndarray:
        likeliest = self.predict_proba(X).argmax(1)
        return self.classes_[likeliest]
