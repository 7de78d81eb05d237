"""What the recurrent operators share: their operands, and the loop over time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from onnxscope.ops.checks import check_fits
from onnxscope.ops.linear import matmul
from onnxscope.ops.recurrent.activations import Activation, bound_activations
from onnxscope.ops.registry import Floats, Ints
from onnxscope.values import Array, ArrayModule

Step = Callable[..., tuple[Array, ...]]
"""From a direction's index, one step's weighted input and the states, to the new states."""

_RUNS_BACKWARDS = {
    "forward": (False,),
    "foward": (False,),  # The default in the schema of GRU 1.
    "reverse": (True,),
    "bidirectional": (False, True),
}


@dataclass
class Layer:
    """The operands and attributes of one node. Each gate takes `hidden` rows of the weights."""

    xp: ArrayModule
    gates: int
    x: Array
    w: Array
    r: Array
    bias: Array
    lengths: Ints | None
    direction: str
    hidden_size: int | None
    layout: int
    clip: float | None

    def __post_init__(self) -> None:
        if self.direction not in _RUNS_BACKWARDS:
            raise ValueError(f"there is no direction {self.direction!r}")
        if self.layout not in (0, 1):
            raise ValueError(f"the layout must be 0 or 1, not {self.layout}")
        if self.clip is not None and not self.clip > 0:
            raise ValueError(f"clip must be positive, not {self.clip}")
        if self.x.ndim != 3 or self.r.ndim != 3:
            raise ValueError(f"X and R must have rank 3, not {self.x.ndim} and {self.r.ndim}")
        self.x = self._relaid(self.x)
        self.steps, self.batch, features = self.x.shape
        self.directions = len(_RUNS_BACKWARDS[self.direction])
        self.hidden = self.r.shape[2] if self.hidden_size is None else self.hidden_size
        rows = self.gates * self.hidden
        self.checked("W", self.w, (self.directions, rows, features))
        self.checked("R", self.r, (self.directions, rows, self.hidden))
        bias = self.checked("B", self.bias, (self.directions, 2 * rows))
        self._input_bias, self._state_bias = bias[:, :rows], bias[:, rows:]

    def checked(self, name: str, operand: Array, shape: tuple[int, ...]) -> Array:
        """Return the operand, or zeros if it is omitted."""
        if operand is None:
            return self.xp.zeros(shape, self.x.dtype)
        if operand.shape != shape:
            raise ValueError(f"{name} must have shape {shape}, not {operand.shape}")
        return operand

    def activations(
        self, names: Sequence[str], defaults: Sequence[str], alphas: Floats, betas: Floats
    ) -> list[list[Activation]]:
        """Return the functions of each direction."""
        names, each = names or [*defaults] * self.directions, len(defaults)
        if len(names) != each * self.directions:
            raise ValueError(f"it needs {each * self.directions} activations, not {len(names)}")
        functions = bound_activations(self.xp, names, alphas, betas)
        return [functions[start : start + each] for start in range(0, len(names), each)]

    def clipped(self, x: Array) -> Array:
        return x if self.clip is None else self.xp.clip(x, -self.clip, self.clip)

    def fed_back(self, direction: int, state: Array, rows: slice = slice(None)) -> Array:
        """Return what the state adds to some rows of the gates."""
        return state @ self.r[direction, rows].T + self._state_bias[direction, rows]

    def run(self, step: Step, **initial: Array) -> tuple[Array, ...]:
        """Return the first state at every step, and then each state as it ends."""
        xp, lengths = self.xp, self._checked_lengths()
        sizes = (self.batch, self.directions) if self.layout else (self.directions, self.batch)
        starts = [
            self._relaid(self.checked(name, state, (*sizes, self.hidden)))
            for name, state in initial.items()
        ]
        shortest, longest = min(lengths, default=0), max(lengths, default=0)
        ends = xp.asarray(lengths, xp.int64).reshape((self.batch, 1))
        check_fits((self.steps, self.batch, self.gates * self.hidden), self.x.dtype)
        y = xp.zeros((self.steps, self.directions, self.batch, self.hidden), self.x.dtype)
        finals = []
        for direction, backwards in enumerate(_RUNS_BACKWARDS[self.direction]):
            inputs = matmul(xp, self.x[:longest], self.w[direction].T)
            inputs += self._input_bias[direction]
            states = tuple(start[direction] for start in starts)
            for time in range(longest)[:: -1 if backwards else 1]:
                updated = step(direction, inputs[time], *states)
                if time < shortest:
                    y[time, direction], states = updated[0], updated
                else:  # Over its padding, an entry keeps its states and puts out zeros.
                    live = time < ends
                    y[time, direction] = xp.where(live, updated[0], 0)
                    states = tuple(xp.where(live, *p) for p in zip(updated, states, strict=True))
            finals.append(states)
        # As in ONNX Runtime, an empty sequence ends in zeros and not in its initial state.
        last = (xp.where(ends > 0, xp.stack(state), 0) for state in zip(*finals, strict=True))
        return y.transpose(2, 0, 1, 3) if self.layout else y, *map(self._relaid, last)

    def _checked_lengths(self) -> Ints:
        if self.lengths is None:
            return [self.steps] * self.batch
        if not isinstance(self.lengths, list) or len(self.lengths) != self.batch:
            raise ValueError(f"sequence_lens must have shape ({self.batch},)")
        for length in self.lengths:
            if not 0 <= length <= self.steps:
                raise ValueError(f"a sequence length of {length} does not fit {self.steps} steps")
        return self.lengths

    def _relaid(self, tensor: Array) -> Array:
        """Convert between the node's layout and that with the batch second, either way."""
        return tensor.swapaxes(0, 1) if self.layout else tensor
