"""A generated model as a scikit-learn estimator."""

import functools
import importlib
import os
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import metrics
from sklearn.base import BaseEstimator
from sklearn.utils import ClassifierTags, RegressorTags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_is_fitted, column_or_1d

from ...data.batch import CPU, BaseBatch
from ...data.columns import Array
from ...formats.dicts import plain
from ...model import BaseModel
from ...nn.heads import Binary, Head, Regression
from ...nn.inferred import Inferred, are_two_classes
from ...nn.multilabel import MultiLabel
from ...schema.config import Config
from ...schema.errors import UsageError, counted, did_you_mean, shown
from ..evaluate.tasks import classes_of
from ..train.randomness import seeded
from .given import labelled

_TASKS = "classification", "regression"
_OF_CONFIG = "dim", "depth", "dropout", "pooling", "members"
_OF_FIT = (
    *("epochs", "batch_size", "learning_rate", "blend", "use"),
    *("weight", "threshold", "split_by_time"),
)


class BaseRecordEstimator(BaseEstimator):  # type: ignore[misc]
    """`X` is records, a data frame or a batch. `y` takes the place of the `target`.

    `options` are for `load`. The other parameters are those of `Config` and `fit`.
    """

    package: ClassVar[str]

    def __init__(
        self,
        *,
        target: str | None = None,
        task: str | None = None,
        options: Mapping[str, Any] | None = None,
        dim: int = Config.dim,
        depth: int = Config.depth,
        dropout: float = Config.dropout,
        pooling: Sequence[str] = Config.pooling,
        members: int | None = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        blend: bool = True,
        use: Sequence[str] = (),
        weight: str | None = None,
        class_weight: str | Mapping[Any, float] | None = None,
        threshold: str | float | None = None,
        split_by_time: str | None = None,
        random_state: int = 0,
    ) -> None:
        self.target, self.task, self.options = target, task, options
        self.dim, self.depth, self.dropout = dim, depth, dropout
        self.pooling, self.members = pooling, members
        self.epochs, self.batch_size = epochs, batch_size
        self.learning_rate, self.blend, self.use = learning_rate, blend, use
        self.weight, self.class_weight, self.threshold = weight, class_weight, threshold
        self.split_by_time, self.random_state = split_by_time, random_state

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Without `y`, the labels are the records' own. `model_` is the result."""
        options = {name: getattr(self, name) for name in _OF_FIT}
        if sample_weight is not None:
            if self.weight:
                raise UsageError("give either weight or sample_weight")
            options["weight"] = sample_weight
        seed = int(self.random_state or 0)
        with seeded(seed, CPU):
            config = Config(**{name: getattr(self, name) for name in _OF_CONFIG})
            model: BaseModel = importlib.import_module(self.package).Model(config)
        data, head, weights = self._batch(X), self._head(model), self.class_weight
        name, classes, cells = head.name if head else self.target, None, []
        if y is not None:
            name, y = name or "target", _checked(y, len(data))
            if self._is_classifier(head, y):
                classes, codes = np.unique(y, return_inverse=True)
                cells = _cells(head, classes)
                is_flag = isinstance(head, Binary) or cells == ["false", "true"]
                kind: Any = "binary" if is_flag else "category"
                data = labelled(
                    data, name, kind, np.array(cells, object)[codes].tolist()
                )
            else:
                data = labelled(data, name, "number", [*map(repr, map(float, y))])
        if isinstance(weights, Mapping) and classes is not None:
            by_class = dict(zip(classes.tolist(), cells, strict=True))
            weights = {by_class.get(each, each): w for each, w in weights.items()}
        model.fit(data, class_weight=weights, seed=seed, progress=False, **options)

        self.model_ = model.eval()
        self._fitted = next(e for e in model.heads if name in (None, e.name))
        if isinstance(self._fitted, MultiLabel):
            raise UsageError(
                f"Estimator takes one label for each example, not '{name}'"
            )
        self.__dict__.pop("classes_", None)
        if classes is not None:
            # The model has its own order, and maybe classes that `y` lacks.
            firsts = np.unique(codes, return_index=True)[1]
            self._columns = self._fitted.labels(data.examples).values[firsts]
            self.classes_ = classes
        elif own := classes_of(self._fitted):
            self.classes_, self._columns = np.unique(own, return_index=True)
        return self

    def predict(self, X: Any) -> Any:
        estimates = self._estimates(X)
        if not hasattr(self, "classes_"):
            return estimates
        weighted = estimates * self._fitted.decision.get("weights", 1)
        return self.classes_[weighted[:, self._columns].argmax(1)]

    @available_if(lambda self: self._type() == "classifier")  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Any:
        estimates = self._estimates(X)[:, self._columns]
        return estimates / estimates.sum(1, keepdims=True)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Accuracy, or R² for a number."""
        check_is_fitted(self)
        is_classifier = hasattr(self, "classes_")
        if y is None:
            scores = self.model_.evaluate(self._batch(X))[self._fitted.name]
            return float(scores["accuracy" if is_classifier else "r2"])
        measure = metrics.accuracy_score if is_classifier else metrics.r2_score
        return float(measure(y, self.predict(X), sample_weight=sample_weight))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.estimator_type, tags.input_tags.dict = self._type(), True
        if tags.estimator_type == "classifier":
            tags.classifier_tags = ClassifierTags()
        else:
            tags.regressor_tags = RegressorTags()
        return tags

    def _type(self) -> str:
        if hasattr(self, "model_"):
            return "classifier" if hasattr(self, "classes_") else "regressor"
        is_classifier = self._is_classifier(self._head(_blank(self.package)), None)
        return "classifier" if is_classifier else "regressor"

    def _is_classifier(self, head: Head | None, y: Array | None) -> bool:
        """As `task` says, or else the schema, or else `y`."""
        if self.task not in (None, *_TASKS):
            raise UsageError(f"task is {' or '.join(map(repr, _TASKS))}")
        is_whole = y is None or type_of_target(y) != "continuous"
        if isinstance(head, Inferred) and not head.as_classes:
            is_text = y is not None and y.dtype.kind in "bOUS"
            is_pair = y is not None and are_two_classes(len(np.unique(y)), len(y))
            guess = is_text or (is_whole and is_pair)
        elif head:
            guess = isinstance(head, Inferred) or not isinstance(head, Regression)
            if self.task and guess != (self.task == "classification"):
                raise UsageError(f"'{head.name}' is not compiled for {self.task}")
        else:
            guess = is_whole
        return self.task == "classification" if self.task else guess

    def _head(self, model: BaseModel) -> Head | None:
        heads: dict[str, Head] = {head.name: head for head in model.heads}
        if self.target is None and len(heads) > 1:
            raise UsageError(f"say which to estimate: target= one of {shown([*heads])}")
        if heads and self.target not in (None, *heads):
            hint = did_you_mean(str(self.target), heads)
            raise UsageError(f"this package has no target '{self.target}'{hint}")
        return heads.get(self.target or next(iter(heads), ""))

    def _batch(self, X: Any) -> BaseBatch:
        package = importlib.import_module(self.package)
        if isinstance(X, package.Batch):
            return X  # type: ignore[no-any-return]
        is_frame = hasattr(X, "columns") or hasattr(X, "schema")
        if not (is_frame or isinstance(X, str | os.PathLike)):
            X = list(X)
            # scikit-learn takes some of a batch as a list of batches of one.
            if X and isinstance(X[0], package.Batch):
                return package.Batch.join(X)  # type: ignore[no-any-return]
            if X and isinstance(X[0], np.ndarray):
                raise UsageError("X is records or a data frame: an array has no names")
        data: BaseBatch = package.load(X, **self.options or {})
        is_shaped = data.schema.item or data.schema.grouping
        if not isinstance(X, str | os.PathLike) and (is_shaped or len(data) != len(X)):
            raise UsageError(
                "these records are not one example each, so scikit-learn cannot split "
                "or label them; load them first, and pass the batch"
            )
        return data

    def _estimates(self, X: Any) -> Array:
        check_is_fitted(self)
        outputs = self.model_.infer(self._batch(X), self.model_.heads)
        return self._fitted.estimates(outputs[self._fitted.name])  # type: ignore[no-any-return]


def _checked(y: Any, count: int) -> Array:
    labels: Array = column_or_1d(y, warn=True)
    if len(labels) != count:
        have = counted(len(labels), "label")
        raise UsageError(f"y has {have} for {counted(count, 'example')}")
    values = labels.tolist()
    if any(plain(each, is_float=False) is None for each in values):
        raise UsageError("y lacks some labels; leave those examples out")
    return labels


def _cells(head: Head | None, classes: Array) -> list[str]:
    """How the model is told each class."""
    values = classes.tolist()
    if isinstance(head, Binary) and len(values) > 2:
        raise UsageError(f"'{head.name}' is true or false, and y has {shown(values)}")
    # The order of two words does not say which is true, so they are read as words.
    is_pair = len(values) == 2 and not isinstance(values[0], str)
    if is_pair and (isinstance(head, Binary) or (not head and values == [0, 1])):
        return ["false", "true"]
    return [
        str(int(e) if isinstance(e, float) and e.is_integer() else e) for e in values
    ]


@functools.cache
def _blank(package: str) -> Any:
    with seeded(0, CPU):
        return importlib.import_module(package).Model()


def estimator_class(package: str) -> Any:
    """A generated package's `Estimator`."""
    doc = BaseRecordEstimator.__doc__
    members = {"package": package, "__module__": package, "__doc__": doc}
    return type("Estimator", (BaseRecordEstimator,), members)
