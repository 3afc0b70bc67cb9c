"""The subspaces and classifiers that can be asked for by name."""

from collections.abc import Callable
from functools import partial
from typing import Any

from sklearn.base import clone, is_classifier

from bigsubspace.core.rules.protocol import RuleMethod
from bigsubspace.core.subspaces.protocol import SubspaceMethod
from bigsubspace.errors import InputError
from bigsubspace.estimators.checks.inputs import check_choice
from bigsubspace.estimators.classifiers import GaussianML, KNeighbors, NearestCentroid, overridden
from bigsubspace.estimators.custom import LinearSubspace, RuleClassifier
from bigsubspace.estimators.lda import LDA
from bigsubspace.estimators.pca import PCA
from bigsubspace.estimators.subspace import SubspaceEstimator


def _scaled(classifier: Any) -> Any:
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    return make_pipeline(StandardScaler(), classifier)


def _logistic() -> Any:
    from sklearn.linear_model import LogisticRegression

    return _scaled(LogisticRegression(max_iter=1000))


def _svm() -> Any:
    from sklearn.svm import LinearSVC

    return _scaled(LinearSVC(dual=False))


SUBSPACES: dict[str, Callable[[], Any]] = {"pca": PCA, "lda": LDA}
CLASSIFIERS: dict[str, Callable[[], Any]] = {
    "centroid": NearestCentroid,
    "knn": KNeighbors,
    "qda": GaussianML,
    "rda": partial(GaussianML, shrinkage="auto"),
    "linear": partial(GaussianML, "pooled"),
    "logistic": _logistic,
    "svm": _svm,
}


def new_subspace(wanted: Any) -> SubspaceEstimator:
    """An unfitted subspace, from its name or from one that is configured."""
    if isinstance(wanted, str):
        check_choice("The subspace", wanted, SUBSPACES)
        return SUBSPACES[wanted]()
    if isinstance(wanted, SubspaceMethod):
        return LinearSubspace(wanted)
    if not isinstance(wanted, SubspaceEstimator):
        raise InputError(
            "The subspace must be a bs.PCA, a bs.LDA, the name of one, or a bs.SubspaceMethod, "
            f"not {wanted!r}. It comes before the classifier."
        )
    if replaced := overridden(wanted):
        raise InputError(
            f"{type(wanted).__name__} has its own {replaced[0]}, which would be passed over here. "
            "To change how a subspace is found, write a bs.SubspaceMethod."
        )
    return clone(wanted)


def new_classifier(wanted: Any) -> Any:
    """An unfitted classifier, from its name or from one that is configured."""
    if isinstance(wanted, str):
        check_choice("The classifier", wanted, CLASSIFIERS)
        return CLASSIFIERS[wanted]()
    if isinstance(wanted, RuleMethod) and not isinstance(wanted, type):
        return RuleClassifier(wanted)
    if isinstance(wanted, type) or not hasattr(wanted, "get_params") or not is_classifier(wanted):
        raise InputError(
            f"The classifier must be a name or a scikit-learn classifier, such as bs.GaussianML(), "
            f"not {wanted!r}."
        )
    return clone(wanted)


def inner_classifier(model: Any) -> Any:
    """The classifier that a model wraps: its `classifier_` once it is fitted."""
    return model.classifier_ if hasattr(model, "classifier_") else new_classifier(model.classifier)
