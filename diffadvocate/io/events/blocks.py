"""Expressions on a batch of rows, computed in blocks that fit the processor's cache."""

from collections.abc import Collection
from typing import Any

import numpy as np

from diffadvocate.io.events.table import Batch
from diffadvocate.io.expressions.jagged import Jagged
from diffadvocate.io.expressions.program import Plan

# Longer intermediate values would each get fresh pages, which cost more than the arithmetic.
BLOCK_ROWS = 2**15


def computed(plan: Plan, batch: Batch, lists: Collection[str] = ()) -> dict[str, Any]:
    """As `plan.run`, but a file's float32 column that is wanted unchanged may stay float32."""
    names: list[Any] = [*plan.columns, *plan.counts]
    inputs: dict[Any, Any] = {name: batch.columns[name] for name in names}
    if batch.size <= BLOCK_ROWS or any(isinstance(each, Jagged) for each in inputs.values()):
        return plan.run(inputs, batch.size, lists)
    steps = {task.position: task.step for task in plan.tasks}
    results = {
        text: column
        for text, position in plan.outputs.items()
        if type(column := inputs.get(steps[position])) is np.ndarray and column.dtype == np.float32
    }
    rest = plan.without(results)
    for start in range(0, batch.size, BLOCK_ROWS):
        rows = slice(start, min(start + BLOCK_ROWS, batch.size))
        block = {name: column[rows] for name, column in inputs.items()}
        for text, values in rest.run(block, rows.stop - start).items():
            if not start:
                results[text] = np.empty(batch.size, values.dtype)
            elif not np.can_cast(values.dtype, results[text].dtype):
                # A condition turns from bool to float where a value in it is missing.
                results[text] = results[text].astype(values.dtype)
            results[text][rows] = values
    return results
