//! A quantized weight in the graph: its tensors, and the nodes that read them.

use super::plan::Plan;
use super::readers::{Reader, Use};
use crate::Result;
use crate::floats::converted;
use crate::ir::{Attribute, DType, Graph, Name, Node, Op, Operation, Param, Tensor, Value, ValueId, suffixed};
use crate::rewrite::{self, Draft, Expr};
use crate::weights::{Bits, Quantizer, Scheme};

impl Plan {
    /// The codes, the scales, and the zero points if there are any.
    pub fn tensors(&self, weight: Value, readers: &[Reader]) -> Result<Vec<Tensor>> {
        let Scheme { bits, block, is_symmetric, .. } = self.scheme;
        let (dtype, dims) = if self.packing.is_padded() {
            let bytes = |codes: usize| (codes * bits.count() / 8) as i64;
            let (rows, columns) = (self.matrix.rows, self.matrix.columns as i64);
            let (blocks, zeros) = (self.blocks() as i64, bytes(self.packing.zero_points(self.scheme, rows)));
            let is_table = readers.iter().all(|reader| reader.role == Use::Table);
            let codes =
                if is_table { vec![columns, blocks * bytes(block)] } else { vec![columns, blocks, bytes(block)] };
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
        let (importance, scratch) = (self.importance.as_deref(), &weight.graph.scratch);
        let parts = Quantizer::over(self.matrix.clone(), self.scheme, self.packing, importance, scratch)?;
        let parts = [dtype, self.scales, dtype].into_iter().zip(dims).zip(parts).filter(|(_, data)| data.size() > 0);
        Ok(parts.map(|((dtype, dims), data)| Tensor::new(dtype, &dims, data)).collect())
    }

    /// Replaces `weight` by its `tensors`.
    pub fn apply(&self, graph: &mut Graph, weight: ValueId, readers: &[Reader], tensors: Vec<Tensor>) {
        let (name, scope): (Name, _) = (graph.value(weight).name().clone(), graph.value(weight).scope().id);
        let named = tensors.into_iter().zip(["codes", "scales", "zero_points"]);
        let parts: Vec<_> =
            named.map(|(tensor, part)| graph.add_constant(scope, suffixed(&name, part), tensor)).collect();
        if self.packing.is_padded() {
            for reader in readers {
                let node = graph.node(reader.node);
                let write = if reader.role == Use::Table { Self::lookup } else { Self::product };
                let draft = write(self, node, reader.dtype, &parts);
                rewrite::apply(graph, reader.node, draft.into());
            }
            return;
        }
        let (axis, block) = (readers[0].axis as i64, self.scheme.block as i64);
        let attributes = vec![Attribute::new("axis", axis), Attribute::new("block_size", block)];
        let operation = Operation { attributes, ..Op::DequantizeLinear.into() };
        let inputs: Vec<_> = parts.into_iter().map(Some).collect();
        let (dtype, place) = (graph.value(weight).dtype(), graph.value(weight).place_before_readers());
        let mut restored = graph.add_simple_node(place, operation, &inputs, name.clone());
        if let Some(dtype) = dtype.ok().filter(|&dtype| dtype != self.scales) {
            graph.rename(restored, suffixed(&name, self.scales));
            let cast = Operation { attributes: vec![Attribute::new("to", dtype)], ..Op::Cast.into() };
            restored =
                graph.add_simple_node(graph.value(restored).place_after_producer(), cast, &[Some(restored)], name);
        }
        graph.replace_value(weight, restored);
        graph.remove_unused(vec![weight]);
    }

    fn blocks(&self) -> usize {
        self.packing.blocks(self.scheme, self.matrix.rows)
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
        /// Lets onnxruntime quantize the input to eight bits as well, which is what makes the product fast.
        const INTEGER_ARITHMETIC: i64 = 4;
        let columns = self.matrix.columns as i64;
        let input =
            if node.flag("transA") { node.make(Op::Transpose, [node.input(0)]).into() } else { node.input(0).into() };
        // A table that it is tied to has zero points even where they are the default.
        let parts = &parts[..if self.scheme.is_symmetric { 2 } else { 3 }];
        let inputs = std::iter::once(self.widened(node, input, dtype)).chain(parts.iter().copied().map(Expr::Existing));
        let product = self.blocked(node, Op::MatMulNBits, inputs).attribute("accuracy_level", INTEGER_ARITHMETIC);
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

    fn lookup(&self, node: Node, dtype: DType, parts: &[ValueId]) -> Draft {
        let codes = node.graph.value(parts[0]);
        // MatMulNBits wants an axis for the blocks, and GatherBlockQuantized does not.
        let table = match codes.rank() {
            Ok(2) => codes.into(),
            _ => node.make(Op::Reshape, [Expr::from(codes), Tensor::list(&[0, -1]).into()]).into(),
        };
        let inputs = [table, node.input(1).into()].into_iter().chain(parts[1..].iter().copied().map(Expr::Existing));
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
