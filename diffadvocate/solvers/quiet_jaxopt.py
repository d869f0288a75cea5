"""jaxopt, without its notice on import. Loading it is slow, so it waits until it is needed."""

import functools
import warnings
from types import ModuleType


@functools.cache
def jaxopt() -> ModuleType:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "JAXopt is no longer maintained", DeprecationWarning)
        import jaxopt
    return jaxopt
