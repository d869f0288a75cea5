"""What DisCo training returns: the networks, the map that ends their dependence, and ABCD."""

from collections.abc import Iterator
from typing import Any

import flax.struct
import jax
import numpy as np

from diffadvocate._util.inputs import (
    column,
    event_values,
    is_traced,
    require_concrete,
    traced_namespace,
)
from diffadvocate._util.sizes import row_by_row
from diffadvocate.errors import InputError
from diffadvocate.ml.background.abcd_correction import HeldOut, abcd_at_efficiency
from diffadvocate.ml.background.abcd_estimate import ABCDEstimate
from diffadvocate.ml.background.quantile_map import QuantileMap
from diffadvocate.ml.classifiers.variable_input import same_order
from diffadvocate.ml.training.fitting import History
from diffadvocate.ml.training.model import Model, probabilities
from diffadvocate.ml.training.trained import Trained


@flax.struct.dataclass(eq=False, repr=False)
class Decorrelated(Trained):
    """One or two classifiers that are trained to be decorrelated, and how well they are.

    Attributes:
        models: one for single DisCo and two for double. Their own scores are never mapped.
        strength: λ in the epoch that was kept.
        disco: the unbiased dCor² on the validation background in that epoch. Where the map takes
            the place of the penalty, it is that of the mapped score on all held-out background.
        target: the dCor² that was wanted, or None if λ was given.
        resolution: the least dCor² that the validation events can tell from zero.
        history: with the metrics `loss`, `cross_entropy`, `disco`, `strength` and `closure`.
        quantile_map: makes the first network's output independent of the variable, or of the
            second's. Models saved by version 0.1.0 have none.
        held_out: the background on which `abcd` measures the non-closure.
        variable_input: ±1 at the input that gives the variable, if the tagger maps its own score.
    """

    models: tuple[Model, ...]
    strength: float
    disco: float
    target: float | None
    resolution: float
    history: History
    quantile_map: QuantileMap | None = None
    held_out: HeldOut | None = None
    variable_input: Any = None

    @property
    def reached(self) -> bool | None:
        """Whether the validation events show that the target is met. Too few cannot."""
        if self.target is None:
            return None
        return self.disco <= self.target and self.resolution <= 2 * self.target

    def __call__(self, features: Any, *, variable: Any = None) -> Any:
        """Return each event's score or, for two networks, a pair of them.

        A single tagger's score is mapped to be flat in the variable if it reads that from its
        inputs, or if you pass `variable`: each event's value, or the name of a column.
        """
        if variable is None and self.variable_input is None:
            return _one_or_both([model(features) for model in self.models])
        logits = self.logits(features, variable=variable)
        return row_by_row(probabilities, logits) if logits.ndim else jax.nn.sigmoid(logits)

    def logits(self, features: Any, *, variable: Any = None) -> Any:
        """Return what a call returns, but before the sigmoid."""
        if variable is None and self.variable_input is None:
            return _one_or_both([model.logits(features) for model in self.models])
        mapped = self.plane(features, variable=variable)[0]
        return mapped if is_traced(mapped) else jax.device_put(mapped.astype(np.float32))

    def plane(self, features: Any, *, variable: Any = None) -> tuple[Any, Any]:
        """Return the two axes that `abcd` cuts on, which are independent on background.

        The first is the first network's mapped output. The second is the other network's output,
        or the variable, which is standardised if it is read from the inputs.
        """
        if self.quantile_map is None:
            raise InputError(
                "This model has no `quantile_map` and no `held_out` events, as version 0.1.0 saved "
                "none, so its non-closure is unknown. Train it again. For the plain B·C/D, whose "
                "error leaves that out, call abcd with corrected=False."
            )
        batch = self._as_batch(features)
        if batch is not None:
            values = variable if isinstance(variable, str | None) else _one_value(variable)
            x, y = self.plane(batch, variable=values)
            return x[0], y[0]
        x, y = self._unmapped(features, variable)
        return self.quantile_map(x, y), y

    def abcd(
        self,
        features: Any,
        weights: Any = None,
        *,
        efficiency: Any = 0.1,
        variable: Any = None,
        corrected: bool = True,
    ) -> ABCDEstimate:
        """Count the events that are high on both axes of `plane`, and predict their background.

        B·C/D is multiplied by the non-closure of the background that training held out, at the
        same cuts, and the error includes that of this factor. Cuts that leave too few of those
        events in a region raise an `InputError`.

        Args:
            features: events that training has not seen.
            weights: one for each event, of any sign.
            efficiency: the share of their weight that each cut passes, or a pair of shares.
            variable: for single DisCo, each event's value or the name of a column. It is not
                needed if the tagger reads it from its inputs.
            corrected: False gives the plain B·C/D of the networks' own outputs, with no map and
                no non-closure in its error. It is for training events that may hold the signal.

        Returns:
            An `ABCDEstimate`, with the factor as its `correction`.
        """
        require_concrete("abcd", features, weights, efficiency, variable, self)
        if self._as_batch(features) is not None:
            raise InputError("ABCD needs many events, one in each row, not a single one.")
        if not corrected:
            x, y = self._unmapped(features, variable)
            return abcd_at_efficiency(x, y, weights, efficiency, None)
        x, y = self.plane(features, variable=variable)
        assert self.quantile_map is not None
        assert self.held_out is not None
        held_out = self.held_out._replace(x=self.quantile_map(self.held_out.x, self.held_out.y))
        return abcd_at_efficiency(x, y, weights, efficiency, held_out)

    def _unmapped(self, features: Any, variable: Any) -> tuple[Any, Any]:
        if self.models[1:]:
            if variable is not None:
                raise InputError("A pair of networks takes no variable: each is the other's.")
            first, second = (_array(model.logits(features)) for model in self.models)
            return first, second
        model = self.models[0]
        inputs = model.standardise(features)
        logits = _array(model.apply_in_blocks(inputs))
        if variable is not None:
            values = column(features, variable) if isinstance(variable, str) else variable
            variable = event_values(values, len(inputs), "variable")
        if self.variable_input is None:
            if variable is None:
                raise InputError("Pass variable=, with each event's value as in training.")
            return logits, variable
        own = (inputs * self.variable_input).sum(1)
        if variable is not None and not is_traced(own, variable) and not same_order(own, variable):
            raise InputError(
                "variable is not the one that this tagger was trained with, which it reads from "
                "its inputs. Leave it out."
            )
        return logits, own

    def _summary(self) -> Iterator[str]:
        if isinstance(self.disco, float):
            yield f"dCor² of {self.disco:.2g} on the validation events, at λ = {self.strength:.3g}"


def _array(values: Any) -> Any:
    return traced_namespace(values).asarray(values)


def _one_value(value: Any) -> Any:
    return _array(value).reshape(-1)


def _one_or_both(outputs: list[Any]) -> Any:
    return tuple(outputs) if outputs[1:] else outputs[0]
