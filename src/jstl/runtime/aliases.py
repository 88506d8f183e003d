"""Names for the kinds of values that Python's type system cannot spell out."""

import os
from typing import Any, TypeAlias

FilePath: TypeAlias = str | os.PathLike[str]
# Nested tuples, lists, dicts and registered dataclasses, with arrays as leaves.
PyTree: TypeAlias = Any
# A NumPy or JAX array, a traced one, or only the shape and type of one.
Tensor: TypeAlias = Any
# None, a boolean, a number, a string, or a list or dict of such values.
Json: TypeAlias = Any
# Keyword arguments on their way to the function or dataclass that declares their types.
Keywords: TypeAlias = dict[str, Any]
