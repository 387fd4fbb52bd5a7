"""Models trained on scikit-learn's bundled data sets, through skl2onnx and onnxmltools."""

from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import onnx
import onnxmltools
import pandas as pd
import xgboost
from numpy.typing import NDArray
from onnxmltools.convert.common.data_types import FloatTensorType
from skl2onnx import to_onnx
from sklearn import datasets
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import GradientBoostingClassifier, IsolationForest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC

from benchmarks.samples import Samples, split
from benchmarks.texts import TEXTS

HELD_OUT = 64


def table(data: Any, missing: float = 0) -> tuple[NDArray[Any], NDArray[Any]]:
    """Shuffled rows and their targets, with a share of the cells lost."""
    rng = np.random.default_rng(0)
    order = rng.permutation(len(data.target))
    x = np.where(rng.random(data.data.shape) < missing, np.nan, data.data)
    return np.float32(x[order]), data.target[order]


def sklearn(estimator: Any, data: Any, path: Path) -> Samples:
    x, y = table(data)
    estimator.fit(x[HELD_OUT:], y[HELD_OUT:])
    onnx.save(to_onnx(estimator, x[:1], target_opset={"": 18, "ai.onnx.ml": 3}), path)
    return split("X", x[:HELD_OUT])


def sklearn_svm(path: Path) -> Samples:
    pipeline = make_pipeline(PCA(24, random_state=0), SVC(probability=True, random_state=0))
    return sklearn(pipeline, datasets.load_digits(), path)


def sklearn_neighbours(path: Path) -> Samples:
    pipeline = make_pipeline(StandardScaler(), KNeighborsClassifier(weights="distance"))
    return sklearn(pipeline, datasets.load_breast_cancer(), path)


def sklearn_isolation(path: Path) -> Samples:
    return sklearn(IsolationForest(n_estimators=30, random_state=0), datasets.load_wine(), path)


def sklearn_columns(path: Path) -> Samples:
    """A data frame with text and missing values in, and text labels out."""
    x, y = table(datasets.load_diabetes(scaled=False), missing=0.05)
    frame = pd.DataFrame({"age": x[:, 0], "bmi": x[:, 2], "pressure": x[:, 3]})
    frame["sugar"] = pd.Series(np.where(x[:, 9] > 95, "high", "normal"), dtype=object)
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    text = OneHotEncoder(handle_unknown="ignore")
    columns = make_column_transformer((numbers, ["age", "bmi", "pressure"]), (text, ["sugar"]))
    pipeline = make_pipeline(columns, GradientBoostingClassifier(random_state=0))
    pipeline.fit(frame[HELD_OUT:], np.where(y > 140, "worse", "stable")[HELD_OUT:])
    onnx.save(to_onnx(pipeline, frame[:1]), path)
    feed = {name: np.array(frame[[name]].to_numpy()[:HELD_OUT]) for name in frame}
    feed["sugar"] = feed["sugar"].astype(str)
    return {"single": {name: rows[:1] for name, rows in feed.items()}, "batch": feed}


def sklearn_text(path: Path) -> Samples:
    """Tells questions from statements. The C locale is the one that every machine has."""
    texts = np.array(TEXTS)[:, None]
    pipeline = make_pipeline(TfidfVectorizer(ngram_range=(1, 2)), LogisticRegression())
    pipeline.fit(TEXTS[8:], [not text.endswith(".") for text in TEXTS[8:]])
    onnx.save(to_onnx(pipeline, texts[:1], options={TfidfVectorizer: {"locale": "C"}}), path)
    return split("X", texts[:8])


def booster(estimator: Any, data: Any, path: Path, **options: Any) -> Samples:
    x, y = table(data, missing=0.05)
    estimator.fit(x[HELD_OUT:], y[HELD_OUT:], **options)
    is_xgboost = isinstance(estimator, xgboost.XGBModel)
    convert = onnxmltools.convert_xgboost if is_xgboost else onnxmltools.convert_lightgbm
    onnx.save(convert(estimator, initial_types=[("X", FloatTensorType([None, x.shape[1]]))]), path)
    return split("X", x[:HELD_OUT])


def xgboost_classifier(path: Path) -> Samples:
    return booster(xgboost.XGBClassifier(n_jobs=1), datasets.load_breast_cancer(), path)


def xgboost_regressor(path: Path) -> Samples:
    return booster(xgboost.XGBRegressor(n_jobs=1), datasets.load_diabetes(), path)


def lightgbm_classifier(path: Path) -> Samples:
    """Some pixels count as categories, so that the trees test for equality too."""
    estimator = lightgbm.LGBMClassifier(n_estimators=40, n_jobs=1, verbose=-1)
    return booster(estimator, datasets.load_digits(), path, categorical_feature=[21, 36, 43])


def lightgbm_regressor(path: Path) -> Samples:
    return booster(lightgbm.LGBMRegressor(n_jobs=1, verbose=-1), datasets.load_diabetes(), path)
