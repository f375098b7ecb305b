"""Linear fits by scikit-learn, each as coefficients [features + 1, outputs] with the intercept last."""

from typing import Any

import numpy as np

_PENALTIES = np.logspace(-4, 5, 37)


def predict(coefficients: Any, x: np.ndarray) -> np.ndarray:
    coefficients = np.asarray(coefficients)
    return x @ coefficients[:-1] + coefficients[-1]


def _coefficients(model: Any) -> np.ndarray:
    return np.vstack([np.atleast_2d(model.coef_).T, model.intercept_])


def least_squares(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    from sklearn.linear_model import LinearRegression

    return _coefficients(LinearRegression().fit(x, y))


def ridge(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Ridge regression, with the penalty that has the least leave-one-out error."""
    from sklearn.linear_model import RidgeCV

    return _coefficients(RidgeCV(_PENALTIES).fit(x, y))


def ridge_left_out(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Ridge for one output [rows], among half the penalties, and its prediction of each row from the others."""
    from sklearn.linear_model import RidgeCV

    model = RidgeCV(_PENALTIES[::2]).fit(x, y, weights)
    again = RidgeCV([model.alpha_], scoring="neg_mean_squared_error", store_cv_results=True).fit(
        x, y, weights
    )
    return _coefficients(model), again.cv_results_[:, 0]


def linear_classifier(x: np.ndarray, one_hot: np.ndarray) -> np.ndarray:
    """Multinomial logistic regression, with a standard normal prior on each slope."""
    from sklearn.linear_model import LogisticRegression

    present = np.flatnonzero(one_hot.any(0))
    coefficients = np.zeros((x.shape[1] + 1, one_hot.shape[1]))
    coefficients[-1] = -np.log(2 * len(x))  # a class with no row counts as half of one
    coefficients[-1, present] = 0
    if len(present) > 1:
        is_binary = len(present) == 2  # one logit then stands for the difference of two
        model = LogisticRegression(alpha=0.5 if is_binary else 1.0, max_iter=2000).fit(x, one_hot.argmax(1))
        coefficients[:, present] = _coefficients(model) * ([-0.5, 0.5] if is_binary else 1)
    return coefficients
