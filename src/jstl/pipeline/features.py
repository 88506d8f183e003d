"""The features of the labeled rows. Each row's are computed once, however often they are used."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from jstl.encoders.chain import Chain
from jstl.rows.placement import Table
from jstl.runtime import activity, memory
from jstl.runtime.hosts import Hosts
from jstl.runtime.sources import Rows


@dataclass(frozen=True)
class LabeledFeatures:
    """What one encoder makes of the labeled rows `x` of this process, and of their altered copies.

    Attributes:
        chain: Gives the inputs beside the features if any use of the encoder needs them.
        compared: The ascending numbers, among the rows of all processes, of those to compare on.
    """

    name: str
    chain: Chain
    x: Rows
    hosts: Hosts
    compared: np.ndarray
    _by_copy: list[np.ndarray] = field(default_factory=list, init=False)

    def count(self, with_inputs: bool) -> int:
        return replace(self.chain, with_inputs=with_inputs).count_features(self.x.shape[1])

    def of_compared(self, with_inputs: bool, copies: int) -> np.ndarray:
        """The features of every process's compared rows, and then those of each copy."""
        own = self._known(with_inputs, copies)
        whole = self.hosts.concatenate(own.swapaxes(0, 1)).swapaxes(0, 1)
        return whole.reshape(-1, own.shape[2])

    def of_all(self, with_inputs: bool, copies: int) -> Table:
        """The features of all of this process's rows, and then those of each copy."""
        dtype, chain = np.dtype(self.chain.dtype), replace(self.chain, with_inputs=with_inputs)
        if chain.only_scales:
            return Table(self.x, dtype, self.chain.scaling)  # scaled as it is read, with no copy
        features = known = self._known(with_inputs, copies)
        if len(rest := np.setdiff1d(np.arange(len(self.x)), self._own_compared)):
            features = memory.array((1 + copies, len(self.x), known.shape[2]), dtype)
            features[:, self._own_compared] = known
            for copy in range(1 + copies):
                self._announce(copy)
                chain(self.x, copy=copy, rows=rest, out=features[copy])
        return Table(features.reshape(-1, known.shape[2]), dtype)

    def _known(self, with_inputs: bool, copies: int) -> np.ndarray:
        """(1 + copies, compared rows, features)"""
        rows, width = self._own_compared, self.count(self.chain.with_inputs)
        for copy in range(len(self._by_copy), 1 + copies):
            self._announce(copy)
            found = self.chain(self.x, copy=copy, rows=rows) if len(rows) else np.empty((0, width))
            self._by_copy.append(np.asarray(found, self.chain.dtype))
        n_unwanted = self.x.shape[1] if self.chain.with_inputs and not with_inputs else 0
        known = memory.array((1 + copies, len(rows), width - n_unwanted), self.chain.dtype)
        return np.stack([part[:, n_unwanted:] for part in self._by_copy[: 1 + copies]], out=known)

    @cached_property
    def _own_compared(self) -> np.ndarray:
        return self.hosts.own_indices(len(self.x), self.compared)

    def _announce(self, copy: int) -> None:
        which = f"copy {copy} of the" if copy else "the"
        activity.begin(f"computing {self.name} for {which} labeled rows")
