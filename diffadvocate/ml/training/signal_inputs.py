"""Users' inputs for one signal class against one background."""

from typing import Any

import numpy as np

from diffadvocate.errors import InputError
from diffadvocate.ml.training.features import class_labels


def binary_labels(labels: Any) -> np.ndarray:
    labels = class_labels(labels, np.size(labels))
    if labels.max() > 1:
        raise InputError("labels must be 0 for background and 1 for signal, with no third class.")
    return labels


def entries_of(values: Any, chosen: np.ndarray, what: str) -> np.ndarray:
    """Those of the chosen events. The others may be missing, masked or NaN."""
    if type(values) is not np.ndarray and hasattr(values, "tolist"):
        # As a list, masked and awkward arrays mark their gaps with None.
        values = values.tolist()
    try:
        values = np.asarray(values)
    except ValueError as error:
        raise InputError(f"{what} must be a regular array: {error}") from error
    if values.shape[:1] != chosen.shape or values.ndim > 2:
        raise InputError(
            f"{what} needs an entry for each of {len(chosen)} events, not shape {values.shape}."
        )
    return values[chosen]
