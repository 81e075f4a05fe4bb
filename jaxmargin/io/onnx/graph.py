"""Arithmetic that is recorded as an ONNX graph. Only `serialize` imports onnx."""

import dataclasses
import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from jaxmargin.errors import InputError

_OPSETS = {"": 15, "ai.onnx.ml": 2}
_IR_VERSION = 8
_MOST_BYTES = 2**31 - 2**24  # Protobuf's limit, less room for the nodes.

Operand: TypeAlias = "Tensor | ArrayLike"


@dataclasses.dataclass(frozen=True)
class Tensor:
    """A value in a graph. It has rows along its first axis, unless it is a constant."""

    graph: "Graph"
    name: str

    def op(self, kind: str, *others: Operand, **attributes: object) -> "Tensor":
        """`Graph.op`, with this tensor as the first input."""
        return self.graph.op(kind, self, *others, **attributes)

    __add__ = functools.partialmethod(op, "Add")
    __sub__ = functools.partialmethod(op, "Sub")
    __mul__ = functools.partialmethod(op, "Mul")
    __truediv__ = functools.partialmethod(op, "Div")
    __matmul__ = functools.partialmethod(op, "MatMul")

    def where(self, if_true: Operand, if_false: Operand) -> "Tensor":
        """Chooses by this mask."""
        return self.op("Where", if_true, if_false)

    def pick(self, table: Operand) -> "Tensor":
        """`table[self]`."""
        return self.graph.op("Gather", table, self)

    def cast(self, dtype: DTypeLike | None = None) -> "Tensor":
        """The values in another type; by default the graph's own."""
        return self.op("Cast", to=np.dtype(dtype or self.graph.dtype))

    def split_rows(self, *shape: int) -> "Tensor":
        """Gives each row that shape."""
        return self.op("Reshape", [-1, *shape])

    def sum(self, axis: int, keepdims: bool = True) -> "Tensor":
        """The sum along an axis."""
        return self.op("ReduceSum", [axis], keepdims=int(keepdims))

    def reduce(self, kind: str, axis: int, keepdims: bool = True) -> "Tensor":
        """The "Min", "Max" or "Mean" along an axis."""
        return self.op(f"Reduce{kind}", axes=[axis], keepdims=int(keepdims))

    def is_nan(self) -> "Tensor":
        """Marks NaNs. It casts first, since older runtimes lack IsNaN for float64."""
        return self.cast(np.float32).op("IsNaN")


class Graph:
    """The inputs, constants and operations of a model that is being written.

    Attributes:
      dtype: The type that the model computes in.
      wide: The type that rows are scaled in: the wider of that and the inputs' own.
    """

    def __init__(
        self, dtype: DTypeLike, inputs: DTypeLike, reserved: Collection[str]
    ) -> None:
        self.dtype, self.wide = np.dtype(dtype), np.result_type(dtype, inputs)
        self._taken = set(reserved)
        self._inputs: list[tuple[str, np.dtype, list[str | int]]] = []
        self._outputs: list[tuple[str, np.dtype, list[str | int]]] = []
        self._constants: dict[str, np.ndarray] = {}
        self._nodes: list[tuple[str, list[str], str, dict[str, Any]]] = []

    def input(self, name: str, dtype: DTypeLike, width: int | str) -> Tensor:
        """Declares an input of (rows, width). A name that is taken gains a "_"."""
        tensor = self._claim(name)
        size = width if isinstance(width, str) else int(width)
        self._inputs.append((tensor.name, np.dtype(dtype), ["rows", size]))
        return tensor

    def output(self, name: str, value: Tensor, dtype: DTypeLike, *shape: int) -> None:
        """Declares an output of (rows, *shape), under one of the reserved names."""
        self._nodes.append(("Identity", [value.name], name, {}))
        self._outputs.append((name, np.dtype(dtype), ["rows", *shape]))

    def constant(self, value: ArrayLike, dtype: DTypeLike | None = None) -> Tensor:
        """Stores an array; by default floats in the graph's type, integers in int64."""
        array = np.asarray(value)
        usual = {"f": self.dtype, "i": np.dtype(np.int64)}.get(array.dtype.kind)
        tensor = self._claim(f"constant/{len(self._constants)}")
        self._constants[tensor.name] = np.asarray(array, dtype or usual)
        return tensor

    def op(self, kind: str, *inputs: Operand, **attributes: object) -> Tensor:
        """Applies an ONNX operator. Inputs that are not tensors become constants."""
        names = [
            (a if isinstance(a, Tensor) else self.constant(a)).name for a in inputs
        ]
        tensor = self._claim(f"{kind}/{len(self._nodes)}")
        self._nodes.append((kind, names, tensor.name, attributes))
        return tensor

    def _claim(self, name: str) -> Tensor:
        while not name or name in self._taken:
            name += "_"
        self._taken.add(name)
        return Tensor(self, name)

    def signature(self) -> dict[str, dict[str, str]]:
        """The type and shape of each of the "inputs" and "outputs", by name."""

        def describe(dtype: np.dtype, shape: Sequence[str | int]) -> str:
            kind = "string" if dtype.kind == "O" else dtype.name
            return f"{kind} ({', '.join(map(str, shape))})"

        return {
            side: {name: describe(dtype, shape) for name, dtype, shape in values}
            for side, values in (("inputs", self._inputs), ("outputs", self._outputs))
        }

    def serialize(self, name: str, metadata: Mapping[str, str]) -> bytes:
        """The content of an ONNX file, which has passed onnx's checker."""
        try:
            from onnx import checker, helper, numpy_helper
        except ImportError as error:
            raise InputError(
                "exporting needs the onnx package; install it, or the onnx extra: "
                f"pip install 'jaxmargin[onnx]' ({error})"
            ) from None
        if sum(array.nbytes for array in self._constants.values()) > _MOST_BYTES:
            raise InputError("this model is over the 2 GB that an ONNX file can hold")
        element = helper.np_dtype_to_tensor_dtype
        nodes = []
        for kind, inputs, output, attributes in self._nodes:
            if kind == "Cast":
                attributes = {"to": element(attributes["to"])}
            nodes.append(helper.make_node(kind, inputs, [output], output, **attributes))
        ends = (
            [helper.make_tensor_value_info(n, element(t), s) for n, t, s in values]
            for values in (self._inputs, self._outputs)
        )
        constants = [numpy_helper.from_array(a, n) for n, a in self._constants.items()]
        domains = sorted({node.domain for node in nodes})
        model = helper.make_model(
            helper.make_graph(nodes, name, next(ends), next(ends), constants),
            opset_imports=[helper.make_opsetid(d, _OPSETS[d]) for d in domains],
            ir_version=_IR_VERSION,
            producer_name="jaxmargin",
        )
        helper.set_model_props(model, dict(metadata))
        content = model.SerializeToString()
        checker.check_model(content, full_check=True)
        return content
