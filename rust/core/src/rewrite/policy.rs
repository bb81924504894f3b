//! What rewrites may do: the user's wishes, and the promises that a model neither grows nor stops loading.

use crate::ir::{Known, Op, Tensor, Value, ensure};

#[derive(Clone)]
pub struct Policy {
    /// Whether a weight's QuantizeLinear may be folded. TensorRT needs it, beside its DequantizeLinear.
    pub folds_quantize: bool,
    /// Whether the rules that wait for a request may run.
    pub grants_requests: bool,
    /// Whether those rules take a mask or a table to be as large as its dims are named, for lack of nodes to expand it.
    pub goes_by_names: bool,
    /// Whether the model has been served and narrowed.
    pub is_final: bool,
    /// How many nodes the run has saved so far. A patch that does work for others too may spend them.
    pub spare_nodes: usize,
    /// Operators that no rule may bring in, since the target lacks them or the user does without.
    pub lacking: Vec<Op>,
    /// Whether no Transpose may move past a layer, since the target finds the batch by the layout of its operand.
    pub keeps_layouts_of_layers: bool,
    /// That the runtime loads a model in which an operator has this constant at this slot.
    pub takes_constant: fn(Op, usize, &Tensor) -> Known<()>,
}

impl Default for Policy {
    fn default() -> Self {
        let (folds_quantize, grants_requests, goes_by_names, spare_nodes, lacking, keeps_layouts_of_layers) =
            Default::default();
        Self {
            folds_quantize,
            grants_requests,
            goes_by_names,
            is_final: false,
            spare_nodes,
            lacking,
            keeps_layouts_of_layers,
            takes_constant: |_, _, _| Ok(()),
        }
    }
}

impl Policy {
    /// That all readers of `old` take `new` in its place.
    pub fn ensure_readers_take(&self, old: Value, new: &Tensor) -> Known<()> {
        old.reads().try_for_each(|(reader, slot)| (self.takes_constant)(reader.op(), slot, new))
    }
}

/// A copy of a constant for each reader may cost as much as a node does, or this little in all.
const NODE_BYTES: u64 = 64;
const SPARE_BYTES: u64 = 4096;

impl<'g> Value<'g> {
    /// A constant from which another may be computed.
    pub fn editable(self) -> Known<&'g Tensor> {
        let tensor = self.constant()?;
        let is_reused = self.graph.locks.data_files && tensor.stored().in_data_file().is_some();
        ensure(!is_reused, "the weight stays as it is in its data file: drop {reuse_weights}")?;
        Ok(tensor)
    }

    /// A constant that can be replaced by another of its size without the model growing.
    pub fn replaceable(self) -> Known<&'g Tensor> {
        let tensor = self.editable()?;
        let (size, uses) = (tensor.data()?.size(), self.use_count() as u64);
        let is_negligible = size <= NODE_BYTES || (tensor.is_small() && size * uses <= SPARE_BYTES);
        ensure(
            is_negligible
                || (uses == 1 && tensor.stored().size() == size && !self.graph.locks.weights.contains(&self.id)),
            "the weight is shared, so a copy would grow the file",
        )?;
        Ok(tensor)
    }
}
