//! A quantized weight in the graph: its tensors, and the nodes that read them.

use super::plan::Plan;
use super::readers::{Reader, Use};
use crate::floats::converted;
use crate::ir::{Attribute, DType, Graph, Name, Node, Op, Operation, Param, Place, Tensor, Value, ValueId, suffixed};
use crate::rewrite::{self, Builder, Draft, Expr};
use crate::weights::{Bits, Data, Scheme};

/// A weight, or a range of its columns, with its codes, its scales, and its zero points if there are any.
pub type Stored<'p> = (&'p Plan, Vec<Tensor>);

/// Replaces `weight` by one piece, or by two that share out its columns.
pub fn apply(graph: &mut Graph, weight: ValueId, readers: &[Reader], pieces: Vec<Stored>) {
    let (name, scope) = (graph.value(weight).name().clone(), graph.value(weight).scope().id);
    let mut add = |((plan, tensors), stem): (Stored<'_>, Name)| {
        let named = tensors.into_iter().zip(["codes", "scales", "zero_points"]);
        let mut parts: Vec<_> = named.map(|(it, part)| graph.add_constant(scope, suffixed(&stem, part), it)).collect();
        if plan.has_narrow_scales() {
            let place = graph.value(weight).place_before_readers();
            parts[1] = add_cast(graph, place, parts[1], plan.scales, suffixed(&stem, "wide"));
            // onnxruntime packs constant codes even where it lacks their scales, and gives wrong numbers. So both
            // are computed, and in one scope: they become constants together or not at all.
            if readers.iter().any(|reader| reader.role != Use::Table) {
                let dims = Tensor::list(&[plan.matrix.columns as i64, plan.blocks() as i64, -1]);
                let inputs = [Some(parts[0]), Some(graph.add_constant(scope, suffixed(&stem, "dims"), dims))];
                parts[0] = graph.add_simple_node(place, Op::Reshape.into(), &inputs, suffixed(&stem, "blocks"));
            }
        }
        (plan.clone(), parts)
    };
    let stems = [name.clone(), suffixed(&name, "rest")];
    let pieces: Vec<(Plan, Vec<ValueId>)> = pieces.into_iter().zip(stems).map(&mut add).collect();
    let (plan, parts) = &pieces[0];
    if !plan.packing.is_padded() {
        return plan.restore(graph, weight, readers, parts);
    }
    for reader in readers {
        let (node, dtype) = (graph.node(reader.node), reader.dtype);
        let patch = match (&pieces[..], reader.role) {
            ([first, second], Use::Table) => split_lookup(node, dtype, first, second).into(),
            ([_, _], _) => {
                let products = pieces.iter().map(|(plan, parts)| plan.product(node, dtype, parts));
                node.make(Op::Concat, products).attribute("axis", -1).into()
            }
            (_, Use::Table) => plan.lookup(node, node.input(1).into(), dtype, parts).into(),
            _ => plan.product(node, dtype, parts).into(),
        };
        rewrite::apply(graph, reader.node, patch);
    }
}

/// Stores a matrix of float32 as float16, behind a Cast that a runtime folds as it loads the model.
pub fn store_as_half(graph: &mut Graph, id: ValueId, half: Tensor) {
    let value = graph.value(id);
    let (name, scope, place) = (value.name().clone(), value.scope().id, value.place_before_readers());
    let stored = graph.add_constant(scope, suffixed(&name, DType::F16), half);
    let wide = add_cast(graph, place, stored, DType::F32, name);
    graph.replace_value(id, wide);
    graph.remove_unused(vec![id]);
}

fn add_cast(graph: &mut Graph, place: Place, value: ValueId, dtype: DType, name: Name) -> ValueId {
    let cast = Operation { attributes: vec![Attribute::new("to", dtype)], ..Op::Cast.into() };
    graph.add_simple_node(place, cast, &[Some(value)], name)
}

/// Each id is looked up in both pieces, wrapped into their ranges, and takes the row of the one that it belongs to.
fn split_lookup(node: Node, dtype: DType, first: &(Plan, Vec<ValueId>), second: &(Plan, Vec<ValueId>)) -> Expr {
    let (builder, [frequent, rare]) = (Builder::new(node), [first, second].map(|it| it.0.matrix.columns as f64));
    let ids = builder.term(node.input(1), node.input(1).dtype().unwrap_or(DType::I64));
    let ids = ids.with(Op::Mod, ids.number(frequent + rare));
    let [a, b] = [(first, ids, frequent), (second, ids - frequent, rare)].map(|((plan, parts), ids, rows)| {
        builder.term(plan.lookup(node, ids.with(Op::Mod, ids.number(rows)).into(), dtype, parts), dtype)
    });
    ids.along(Op::Unsqueeze, &[-1]).compare(Op::Less, ids.number(frequent)).select(a, b).into()
}

impl Plan {
    /// Gives the parts of a weight their types and dims, and leaves out an empty one.
    pub fn tensors(&self, weight: Value, readers: &[Reader], parts: [Data; 3]) -> Vec<Tensor> {
        let Scheme { bits, block, is_symmetric, .. } = self.scheme;
        let (dtype, dims) = if self.packing.is_padded() {
            let bytes = |codes: usize| (codes * bits.count() / 8) as i64;
            let (rows, columns) = (self.matrix.rows, self.matrix.columns as i64);
            let (blocks, zeros) = (self.blocks() as i64, bytes(self.packing.zero_points(self.scheme, rows)));
            let is_flat = self.has_narrow_scales() || readers.iter().all(|reader| reader.role == Use::Table);
            let codes =
                if is_flat { vec![columns, blocks * bytes(block)] } else { vec![columns, blocks, bytes(block)] };
            (DType::U8, [codes, vec![columns, blocks], vec![columns, zeros]])
        } else {
            let whole = weight.fixed_shape().expect("a weight is a constant");
            let mut blocked = whole.clone();
            blocked[readers[0].axis] = (whole[readers[0].axis] as u64).div_ceil(block as u64) as i64;
            let dtype = match bits {
                Bits::Four if is_symmetric => DType::I4,
                Bits::Four => DType::U4,
                Bits::Eight => DType::I8,
            };
            (dtype, [whole, blocked.clone(), blocked])
        };
        let scales = if self.has_narrow_scales() { DType::F16 } else { self.scales };
        let parts = [dtype, scales, dtype].into_iter().zip(dims).zip(parts).filter(|(_, data)| data.size() > 0);
        parts.map(|((dtype, dims), data)| Tensor::new(dtype, &dims, data)).collect()
    }

    /// Puts a DequantizeLinear in place of `weight`.
    fn restore(&self, graph: &mut Graph, weight: ValueId, readers: &[Reader], parts: &[ValueId]) {
        let name = graph.value(weight).name().clone();
        let (axis, block) = (readers[0].axis as i64, self.scheme.block as i64);
        let attributes = vec![Attribute::new("axis", axis), Attribute::new("block_size", block)];
        let operation = Operation { attributes, ..Op::DequantizeLinear.into() };
        let inputs: Vec<_> = parts.iter().copied().map(Some).collect();
        let (dtype, place) = (graph.value(weight).dtype(), graph.value(weight).place_before_readers());
        let mut restored = graph.add_simple_node(place, operation, &inputs, name.clone());
        if let Some(dtype) = dtype.ok().filter(|&dtype| dtype != self.scales) {
            graph.rename(restored, suffixed(&name, self.scales));
            restored = add_cast(graph, graph.value(restored).place_after_producer(), restored, dtype, name);
        }
        graph.replace_value(weight, restored);
        graph.remove_unused(vec![weight]);
    }

    /// An operator's result has the type of its scales, and the model goes on in `dtype`.
    fn narrowed(&self, node: Node, result: Draft, dtype: DType) -> Draft {
        if dtype == self.scales { result } else { node.make(Op::Cast, [result]).attribute("to", dtype) }
    }

    fn widened(&self, node: Node, operand: Expr, dtype: DType) -> Expr {
        if dtype == self.scales { operand } else { node.make(Op::Cast, [operand]).attribute("to", self.scales).into() }
    }

    fn blocked(&self, node: Node, op: Op, inputs: impl IntoIterator<Item = Expr>) -> Draft {
        let draft = node.make(op, inputs).attribute("bits", self.scheme.bits.count() as i64);
        draft.attribute("block_size", self.scheme.block as i64)
    }

    fn product(&self, node: Node, dtype: DType, parts: &[ValueId]) -> Draft {
        const INTEGER_ARITHMETIC: i64 = 4;
        let columns = self.matrix.columns as i64;
        let input =
            if node.flag("transA") { node.make(Op::Transpose, [node.input(0)]).into() } else { node.input(0).into() };
        // A table that it is tied to has zero points even where they are the default.
        let parts = &parts[..if self.scheme.is_symmetric { 2 } else { 3 }];
        let inputs = std::iter::once(self.widened(node, input, dtype)).chain(parts.iter().copied().map(Expr::Existing));
        let accuracy = if self.rounds_input { INTEGER_ARITHMETIC } else { 0 };
        let product = self.blocked(node, Op::MatMulNBits, inputs).attribute("accuracy_level", accuracy);
        let product = product.attribute("K", self.matrix.rows as i64).attribute("N", columns);

        let narrowed = |product| self.narrowed(node, product, dtype);
        let factor = |name| node.float(name).filter(|&factor| factor != 1.0);
        let times = |value: Expr, factor: f32| {
            node.make(Op::Mul, [value, Tensor::from_floats(dtype, &[], [factor.into()]).into()])
        };
        match (node.optional_input(2).filter(|_| factor("beta") != Some(0.0)), factor("alpha"), factor("beta")) {
            (None, None, _) => narrowed(product),
            (None, Some(alpha), _) => times(narrowed(product).into(), alpha),
            (Some(bias), None, None) if bias.fixed_shape() == Ok(vec![columns]) => {
                let bias = match bias.constant() {
                    Ok(tensor) if dtype != self.scales => converted(tensor, self.scales, false).into(),
                    _ => self.widened(node, bias.into(), dtype),
                };
                narrowed(product.input(5, bias))
            }
            (Some(addend), alpha, beta) => {
                let scaled =
                    |value: Expr, factor| if let Some(factor) = factor { times(value, factor).into() } else { value };
                node.make(Op::Add, [scaled(narrowed(product).into(), alpha), scaled(addend.into(), beta)])
            }
        }
    }

    fn lookup(&self, node: Node, ids: Expr, dtype: DType, parts: &[ValueId]) -> Draft {
        let codes = node.graph.value(parts[0]);
        let codes = codes.any_producer().map_or(codes, |reshape| reshape.input(0));
        // MatMulNBits wants an axis for the blocks, and GatherBlockQuantized does not.
        let table = match codes.rank() {
            Ok(2) => codes.into(),
            _ => node.make(Op::Reshape, [Expr::from(codes), Tensor::list(&[0, -1]).into()]).into(),
        };
        let inputs = [table, ids].into_iter().chain(parts[1..].iter().copied().map(Expr::Existing));
        let rows = self.blocked(node, Op::GatherBlockQuantized, inputs);
        let rows = self.narrowed(node, rows.attribute("gather_axis", 0).attribute("quantize_axis", 1), dtype);
        if self.matrix.rows == self.blocks() * self.scheme.block {
            return rows;
        }
        let last = node.input(1).rank().map_or(-1, |rank| rank as i64);
        let unpadded = node.make(Op::Slice, [rows]).param(Param::Starts, vec![0]);
        unpadded.param(Param::Ends, vec![self.matrix.rows as i64]).param(Param::Axes, vec![last])
    }
}
