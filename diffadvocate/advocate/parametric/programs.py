"""Recognising a hypothesis by what it computes, so that a search is compiled once for all alike.

Its functions cannot tell that: new ones may do the same as old ones, and an old one may read
variables that have changed.
"""

import copy
import functools
import hashlib
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import ClosedJaxpr, Literal, jaxpr_as_fun
from jax.tree_util import Partial

from diffadvocate._util.inputs import is_traced
from diffadvocate.advocate.parametric.hypothesis import Hypothesis

Method = Callable[[Hypothesis, Array], Array]
# Lowered code that has these depends on a Python function or an array that it does not spell out.
_OPAQUE = ("callback", "jax.const")


@dataclass(frozen=True)
class _Program:
    """A traced function. It equals another with the same mark, which means the same code."""

    mark: Hashable
    jaxpr: Any = field(compare=False, repr=False)

    def __call__(self, constants: list[Any], arrays: list[Any], parameters: Array) -> Array:
        return evaluated(self.jaxpr, constants, arrays, parameters)


def evaluated(jaxpr: Any, constants: list[Any], arrays: list[Any], parameters: Any) -> Array:
    program = jaxpr_as_fun(ClosedJaxpr(jaxpr, constants))
    return program(*arrays, jnp.asarray(parameters, float))[0]


def recognisable(hypothesis: Hypothesis) -> Hypothesis:
    """The same hypothesis, with functions that `jit` takes for those of any other like it."""
    arrays, structure = jax.tree.flatten(hypothesis)
    # Under a transformation derivatives count too, which the code for the values leaves out.
    if is_traced(arrays):
        return hypothesis
    kinds = tuple(map(jax.typeof, [*arrays, hypothesis.low]))
    methods: dict[str, Method] = {"predict": Hypothesis.predictions}
    methods |= {"shifts": _shifts} if hypothesis.shifts else {}
    other = copy.copy(hypothesis)
    for name, method in methods.items():
        if traced := _traced(method, structure, kinds):
            vars(other)[name] = Partial(*traced, arrays)
    return other


def _shifts(hypothesis: Hypothesis, parameters: Array) -> Array:
    assert hypothesis.shifts
    return hypothesis.shifts(parameters)


@functools.lru_cache(maxsize=16)
def _traced(method: Method, structure: Any, kinds: tuple) -> tuple[_Program, list[Any]] | None:
    """With the arrays that the method closes over."""
    *arrays, point = map(_abstract, kinds)
    closed = jax.make_jaxpr(lambda own, at: method(structure.unflatten(own), at))(arrays, point)
    # As an argument of `jit`, a constant in float64 would be narrowed while x64 is off.
    types = [each.aval.dtype for each in closed.jaxpr.constvars]
    if is_traced(closed.consts) or any(t != jax.dtypes.canonicalize_dtype(t, True) for t in types):
        return None
    constants = [c if isinstance(c, Array) else np.array(c) for c in closed.consts]
    digest = _digest(_Program(_steps(closed.jaxpr), closed.jaxpr))
    return (_Program(digest, closed.jaxpr), constants) if digest else None


def _steps(jaxpr: Any) -> Hashable:
    """Equal only for equal code, and quick to make. Inner functions count by their identity."""
    inputs = (*jaxpr.constvars, *jaxpr.invars)
    defined = (*inputs, *(each for step in jaxpr.eqns for each in step.outvars))
    numbers = {each: number for number, each in enumerate(defined)}

    def name(atom: Any) -> bytes | int:
        return np.asarray(atom.val).tobytes() if isinstance(atom, Literal) else numbers[atom]

    def named(atoms: Any) -> tuple:
        return tuple((name(each), each.aval) for each in atoms)

    steps = [(s.primitive, *s.params.items(), named(s.invars), len(s.outvars)) for s in jaxpr.eqns]
    return len(jaxpr.constvars), named(inputs), named(jaxpr.outvars), *steps


@functools.lru_cache(maxsize=16)
def _digest(program: _Program) -> bytes | None:
    """Of the lowered code, unless that is opaque. Lowering takes longer than a small search."""
    jaxpr = program.jaxpr
    constants, (*arrays, point) = (
        [_abstract(each.aval) for each in variables]
        for variables in (jaxpr.constvars, jaxpr.invars)
    )
    evaluate = jax.jit(functools.partial(evaluated, jaxpr), keep_unused=True)
    code = evaluate.lower(constants, arrays, point).as_text()
    if any(word in code for word in _OPAQUE):
        return None
    # Only the jaxpr shows `stop_gradient` and names the derivatives that are written by hand.
    return hashlib.sha256((code + str(jaxpr)).encode()).digest()


def _abstract(kind: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(kind.shape, kind.dtype, weak_type=kind.weak_type)
