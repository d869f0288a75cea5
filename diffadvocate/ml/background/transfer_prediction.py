"""The fakes that a transfer factor predicts, with the errors of their total and their spectra."""

import warnings
from typing import Any, NamedTuple

import flax.struct
import numpy as np

from diffadvocate._util.inputs import event_values
from diffadvocate.errors import InputError
from diffadvocate.ml.background.transfer_correction import Correction, blocks


class Spectrum(NamedTuple):
    """A histogram of the predicted fakes. The factor's error correlates its bins."""

    counts: np.ndarray
    covariance: np.ndarray
    edges: np.ndarray

    @property
    def errors(self) -> np.ndarray:
        """Each bin's error."""
        return np.sqrt(np.diag(self.covariance))


@flax.struct.dataclass(eq=False)
class Prediction:
    """The fakes in region A, as weights for region B's events. It unpacks into the two arrays.

    Attributes:
        data_weights: one for each data event.
        simulation_weights: one for each simulated event, with the sign of the subtraction.
        simulation_error: the relative error of the simulation's normalisation.
        correction: holds the factor's error. A factor that version 0.1.0 trained has none.
        inputs: the events as the correction reads them, with the network's log T.
    """

    data_weights: np.ndarray
    simulation_weights: np.ndarray
    simulation_error: float = 0.0
    correction: Correction | None = None
    inputs: Any = None

    def __getitem__(self, index: Any) -> Any:
        return (self.data_weights, self.simulation_weights)[index]

    def __len__(self) -> int:
        return 2

    @property
    def weights(self) -> np.ndarray:
        """The data's, then the simulation's."""
        return np.concatenate([self.data_weights, self.simulation_weights])

    @property
    def total(self) -> float:
        """The predicted number of fakes in A."""
        return float(self.weights.sum())

    @property
    def error(self) -> float:
        """The total's error: the sum in quadrature of `error_parts`."""
        return float(np.sqrt(np.sum(list(self._covariances().values()))))

    @property
    def error_parts(self) -> dict[str, float]:
        """The total's errors from "region_b", the "factor" and the simulation's "normalisation"."""
        return {name: float(np.sqrt(part.item())) for name, part in self._covariances().items()}

    def histogram(self, values: Any, bins: Any = 10) -> Spectrum:
        """Return the `Spectrum` of the fakes in any variable, with its full covariance.

        Args:
            values: one for each event of region B: the data's, then the simulation's.
            bins: their number or their edges, as for `numpy.histogram`.
        """
        weights = self.weights
        values = event_values(values, len(weights), "values (the data's, then the simulation's)")
        try:
            edges = np.histogram_bin_edges(values, bins)
        except (TypeError, ValueError) as error:
            raise InputError(f"bins must be a number or rising edges ({error}).") from error
        count = len(edges) - 1
        cells = np.searchsorted(edges[1:-1], values, side="right")
        cells[(values < edges[0]) | (values > edges[-1])] = count
        covariance = np.sum(list(self._covariances(cells, count).values()), axis=0)
        return Spectrum(_sums(cells, count, weights), covariance, edges)

    def _covariances(self, cells: Any = None, count: int = 1) -> dict[str, np.ndarray]:
        """Between `count` cells, by source. Events whose cell is `count` are left out."""
        weights = self.weights
        cells = np.zeros(len(weights), int) if cells is None else cells
        parts = {"region_b": np.diag(_sums(cells, count, weights**2))}
        if self.correction is None:
            warnings.warn(
                "This error is too small: it is that of region B alone, because the factor was "
                "saved without its own. Train the factor again.",
                stacklevel=3,
            )
            return parts
        slopes = np.zeros((count, len(self.correction.coefficients)))
        for rows in blocks(len(weights)):
            terms = self.correction.basis(*(each[rows] for each in self.inputs)) * weights[rows]
            slopes += np.transpose([_sums(cells[rows], count, term) for term in terms])
        # More simulation takes fakes from region B, and changes the factor as well.
        shift = _sums(cells[len(self.data_weights) :], count, self.simulation_weights)
        shift = self.simulation_error * (shift + slopes @ self.correction.by_normalisation)
        factor = slopes @ self.correction.covariance @ slopes.T
        return {**parts, "factor": factor, "normalisation": np.outer(shift, shift)}


def _sums(cells: np.ndarray, count: int, weights: np.ndarray) -> np.ndarray:
    return np.bincount(cells, weights, count)[:count]
