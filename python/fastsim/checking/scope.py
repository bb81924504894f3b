"""Carves runnable parts out of a graph.

Whatever is computed from weights alone, such as a DequantizeLinear, joins each part that reads it:
run where it stands in the file, its result would stay in memory until then.
"""

from collections.abc import Iterable

from onnx import GraphProto, NodeProto, SparseTensorProto, TensorProto, TypeProto, ValueInfoProto, helper

from fastsim.files import walks

Source = TensorProto | SparseTensorProto | NodeProto
"""What defines a value that no input affects."""

TAKEN = "fastsim.taken"


class Scope:
    """The values of one graph, split into the fixed ones and those that depend on a feed."""

    def __init__(self, graph: GraphProto, types: dict[str, TypeProto], outer: "Scope | None" = None) -> None:
        self.graph = graph
        self.is_branch = outer is not None
        self.types = types
        """The values that have been fed or computed so far."""
        self.fixed: dict[str, tuple[int, Source]] = dict(outer.fixed) if outer else {}
        """The values that no input affects, numbered in an order in which they can be computed."""
        self.nodes: list[NodeProto] = []
        """The nodes that make the other values."""

        stored: dict[str, Source] = {tensor.name: tensor for tensor in graph.initializer}
        stored |= {sparse.values.name: sparse for sparse in graph.sparse_initializer}
        self.fixed |= {name: (0, tensor) for name, tensor in stored.items() if name not in types}
        for node in graph.node:
            is_plain = not walks.may_be_random(node) and not any(walks.subgraphs(node))
            if is_plain and all(name in self.fixed for name in node.input if name):
                self.fixed |= dict.fromkeys(filter(None, node.output), (len(self.fixed), node))
            else:
                self.nodes.append(node)

    def sources(self, names: Iterable[str]) -> list[Source]:
        """All that is needed to compute the fixed values among `names`, in order."""
        found: dict[int, tuple[int, Source]] = {}
        pending = list(names)
        while pending:
            entry = self.fixed.get(pending.pop())
            if entry and id(source := entry[1]) not in found:
                found[id(source)] = entry
                pending += source.input if isinstance(source, NodeProto) else ()
        return [source for _, source in sorted(found.values(), key=lambda entry: entry[0])]

    def extract(self, nodes: list[NodeProto], wanted: list[str]) -> GraphProto:
        """A graph of its own that computes `wanted` with `nodes`."""
        read = list(dict.fromkeys(name for node in nodes for name in walks.reads(node)))
        sources = self.sources(read + wanted)
        nodes = [source for source in sources if isinstance(source, NodeProto)] + nodes
        made = {name for node in nodes for name in node.output}
        # A stated type may be all that onnxruntime knows about the result of a custom operator.
        stated = {value.name: value for value in (*self.graph.value_info, *self.graph.output) if value.name in made}
        outputs = [stated.pop(name, ValueInfoProto(name=name)) for name in wanted]
        fed = [name for name in read if name not in made and name not in self.fixed]
        return GraphProto(
            name="stage",
            node=nodes,
            input=[helper.make_value_info(name, self.types[name]) for name in fed],
            output=outputs,
            value_info=stated.values(),
            initializer=[source for source in sources if isinstance(source, TensorProto)],
            sparse_initializer=[source for source in sources if isinstance(source, SparseTensorProto)],
        )

    def enclose(self, part: GraphProto) -> GraphProto:
        """Puts a part of this branch in an If again, whose condition is the further input `TAKEN`.

        onnxruntime prepacks a branch in another way than a main graph, and has faults that show only there. The other
        branch needs the types of the outputs, so without those the part stays as it is.
        """
        kinds = [value.type.tensor_type.elem_type for value in part.output]
        if not all(kinds) or walks.stored_names(part).intersection(value.name for value in part.output):
            return part
        own = walks.stored_names(self.graph)
        taken = GraphProto(name="taken", node=part.node, output=part.output, value_info=part.value_info)
        taken.initializer.extend(tensor for tensor in part.initializer if tensor.name in own)
        other = GraphProto(name="other")
        for value, kind in zip(part.output, kinds, strict=True):
            other.node.append(
                helper.make_node("Constant", [], [value.name], value=TensorProto(data_type=kind, dims=[0]))
            )
            other.output.append(helper.make_tensor_value_info(value.name, kind, None))
        names = [value.name for value in part.output]
        return GraphProto(
            name=part.name,
            node=[helper.make_node("If", [TAKEN], names, then_branch=taken, else_branch=other)],
            input=[*part.input, helper.make_tensor_value_info(TAKEN, TensorProto.BOOL, [])],
            output=other.output,
            initializer=[tensor for tensor in part.initializer if tensor.name not in own],
            sparse_initializer=part.sparse_initializer,
        )
