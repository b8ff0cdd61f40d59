"""The adBiC table: a scale and a shift for each group at each state."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from adbic_runtime.bias import BiasStatus
from adbic_runtime.errors import AdbicError, StrPath, reading
from adbic_runtime.files import Array, read_npz, write_npz

SHIPPED = Path(__file__).with_name("tables")
UNKNOWN_STATE = 0  # Older checkpoints record how many states were removed, but not which.


def shipped_tables() -> list[str]:
    return sorted(path.stem for path in SHIPPED.glob("*.npz"))


def check_correctable(method: str | None, bias: BiasStatus) -> None:
    if bias == "corrected":
        raise AdbicError(f"{method} corrects its own scores, so a table would correct them twice")


def sizes_by_state(group_sizes: Sequence[int], removed_states: Sequence[int]) -> list[int]:
    """The groups as a table counts them, with 0 for a state whose classes were all removed."""
    if UNKNOWN_STATE in removed_states:
        raise AdbicError("lost a state to an edit that did not record which, so no table fits it")
    sizes = list(group_sizes)
    for state in sorted(removed_states):
        sizes.insert(state - 1, 0)
    return sizes


class Table:
    """S(S+1)-2 floats: for state 2, then 3, ... S, alpha and beta of group 1, of group 2, ..."""

    def __init__(
        self, values: ArrayLike, metadata: Mapping[str, Any] | None = None, name: str = "table"
    ) -> None:
        given = np.asarray(values)
        if given.ndim != 1 or given.dtype.kind not in "fiu":
            raise AdbicError(
                f"values must be a flat list of numbers, not {given.dtype}{given.shape}"
            )
        self.states = math.isqrt(given.size + 2)
        if self.states < 2 or self.states * (self.states + 1) - 2 != given.size:
            raise AdbicError(
                f"{given.size} values fit no number of states: "
                "S states need S(S+1)-2, that is 4, 10, 18, 28, ..."
            )
        if not (np.abs(given) <= np.finfo(np.float32).max).all():
            raise AdbicError("holds NaN or infinite values")
        self.values: Array = given.astype(np.float32)
        self.metadata = dict(metadata or {})
        self.name = name

    @classmethod
    def from_rows(cls, rows: Sequence[Array], metadata: Mapping[str, Any] | None = None) -> "Table":
        """Build a table from the rows of states 2 to S, each groups x (alpha, beta)."""
        return cls(np.concatenate(rows).ravel(), metadata)

    @classmethod
    def load(cls, source: StrPath) -> "Table":
        """Read a file or, where none has that name, a shipped table such as `lucir_s10`."""
        path = Path(source)
        if not path.is_file() and (name := str(source).removesuffix(".npz")) in shipped_tables():
            path = SHIPPED / f"{name}.npz"
        if not path.exists():
            known = ", ".join(shipped_tables())
            raise AdbicError(f"{source}: no such file, and not a shipped table ({known})")
        with reading(source, "an adBiC table"):
            arrays, metadata = read_npz(path)
            if "values" not in arrays:
                raise AdbicError("not an adBiC table: it has no 'values'")
            return cls(arrays["values"], metadata, str(source))

    @classmethod
    def given(cls, params: "Table | StrPath | None") -> "Table | None":
        return params if params is None or isinstance(params, Table) else cls.load(params)

    def save(self, path: StrPath) -> None:
        write_npz(path, {"values": self.values}, self.metadata)

    def row(self, state: int) -> Array:
        """Groups x (alpha, beta) at `state`, counted from 1. State 1 is left as it is."""
        if not 1 <= state <= self.states:
            raise AdbicError(f"{self.name}: ends at state {self.states}, so has no state {state}")
        if state == 1:
            return np.array([[1, 0]], np.float32)
        start = state * (state - 1) - 2
        return self.values[start : start + 2 * state].reshape(state, 2)

    def per_class(self, group_sizes: Sequence[int]) -> tuple[Array, Array]:
        """Alpha and beta of every class, for a model with these groups."""
        alpha, beta = np.repeat(self.row(len(group_sizes)), group_sizes, axis=0).T
        return alpha.copy(), beta.copy()

    def apply(self, scores: ArrayLike, group_sizes: Sequence[int]) -> Array:
        """Eq. 4.2 on scores of shape (..., classes): score * alpha + beta."""
        raw = np.asarray(scores)
        if raw.shape[-1:] != (sum(group_sizes),):
            raise AdbicError(f"scores of shape {raw.shape} do not fit groups {list(group_sizes)}")
        alpha, beta = self.per_class(group_sizes)
        corrected: Array = raw * alpha + beta
        return corrected

    def check_network(self, backbone: str | None) -> None:
        """Refuse a shipped table for a network unlike its own, when nothing else can judge it."""
        made_for = self.metadata.get("backbone")
        if made_for in (None, backbone):
            return
        shipped = (Table.load(path) for path in SHIPPED.glob("*.npz"))
        if any(np.array_equal(each.values, self.values) for each in shipped):
            raise AdbicError(
                f"{self.name} was made for the {made_for} network, and can lower the accuracy of "
                "another; leave out --params, and run adbic correct with unlabelled images"
            )

    def check_fits(self, method: str | None, bias: BiasStatus, states: int) -> None:
        """Refuse a model or scores that this table was not made for."""
        made_for = self.metadata.get("method")
        check_correctable(method, bias)
        if made_for and method and made_for.lower() != method.lower():
            raise AdbicError(f"its method is {method}, but {self.name} was made for {made_for}")
        if states > self.states:
            raise AdbicError(f"is at state {states}, but {self.name} ends at state {self.states}")
