"""How a fitted ranker shows itself. Before a fit it looks like any of scikit-learn's estimators."""

from typing import TYPE_CHECKING, Any, cast

from sklearn.base import BaseEstimator

from daskmiml.display import Display
from daskmiml.errors import counted, some

if TYPE_CHECKING:
    from daskmiml.estimators.ranker import Ranker

SHOWN_LABELS = 12  # a line or two


class ShownWhenFitted(BaseEstimator):
    """A base of `Ranker`."""

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        model = cast("Ranker", self)
        call = super().__repr__(N_CHAR_MAX)
        if not model.__sklearn_is_fitted__():
            return call
        sizes = f"{counted(model.n_features_in_, 'feature')} and {counted(len(model.label_names_), 'label')}"
        return f"<{call} fitted on {sizes}; chose {model.summary()}>"

    def _repr_html_(self) -> str | None:
        return self._repr_mimebundle_().get("text/html")

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        """Notebooks ask for this first, and scikit-learn's would answer."""
        model = cast("Ranker", self)
        if not model.__sklearn_is_fitted__():
            return super()._repr_mimebundle_(**options)
        return {"text/plain": repr(self), "text/html": _display(model, super().__repr__()).html()}


def _display(model: "Ranker", call: str) -> Display:
    facts = [
        ["fitted", ""],
        [counted(len(model.label_names_), "label"), some(model.label_names_, SHOWN_LABELS)],
        ["features", f"{model.n_features_in_:,}"],
        ["chose", model.summary()],
    ]
    if model.encoder_ is not None:
        facts.append(["encoder", str(model.encoder_)])
    return Display(call, [facts], model._cautions())
