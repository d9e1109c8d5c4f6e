"""A ranker's results as a pandas data frame."""

from typing import Any

import numpy as np

from daskmiml.data.label_frames import label_frame
from daskmiml.errors import InputError, check_choice, require
from daskmiml.estimators.ranker import Ranker, accepted_labels, fitted, with_its_features
from daskmiml.runtime.arrays import Mapped


def results_frame(model: Ranker, bags: Any, values: str = "probability", *, precision: float | None = None) -> Any:
    """Give a ranker's results by bag id and label name. They are held in memory, unlike those of `write_results`.

    Parameters
    ----------
    model : fitted ranker
    bags : bags, in any form that `fit` takes
    values : {"probability", "predicted", "score"}
        What the cells hold. "predicted" gives booleans.
    precision : float, optional
        With "predicted": only what can be accepted at this precision, as in `predict`.

    Returns
    -------
    pandas.DataFrame
        A row for each bag, with its id as text in the index, and a column for each of `label_names_`.

    Examples
    --------
    >>> import daskmiml as dm
    >>> from daskmiml.data.digits import digit_bags
    >>> bags = digit_bags()
    >>> model = dm.MarkovMIML.paper().fit(bags[:100])
    >>> dm.results_frame(model, bags[100:103]).index.tolist()
    ['bag100', 'bag101', 'bag102']
    """
    if not isinstance(model, Ranker):
        raise InputError(f"a frame of results is made for a ranker, such as AutoMIML(), got {model!r}")
    check_choice("values", values, ("probability", "predicted", "score"))
    if precision is not None and values != "predicted":
        raise InputError(f'a precision applies only to values="predicted", got {values!r}')
    require("pandas", "pandas")  # before the work
    bags = with_its_features(model, bags)
    if precision is not None:
        return label_frame(accepted_labels(model, bags, precision), bags.ids, model.label_names_)
    ranker = fitted(model)
    cells = ranker.scores(bags) if values == "score" else ranker.probabilities(bags)
    if values == "predicted":
        cells = Mapped(cells, ranker.calibration.decide)
    return label_frame(np.asarray(cells), bags.ids, model.label_names_)
