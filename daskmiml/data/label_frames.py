"""A value for each bag and label, as a pandas data frame."""

from typing import Any

import numpy as np

from daskmiml.errors import require


def label_frame(values: np.ndarray, ids: np.ndarray, label_names: list[str]) -> Any:
    pandas = require("pandas", "pandas")
    return pandas.DataFrame(values, index=pandas.Index(ids.tolist(), name="bag_id"), columns=label_names)
