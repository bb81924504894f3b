//! What rewrites may touch: the user's wishes, and the promise that a file does not grow.

use super::{Known, Node, Op, Tensor, Value, ValueId, ensure};

/// What the user has put out of reach, or within it.
#[derive(Clone, Default)]
pub struct Policy {
    pub kept: Vec<Op>,
    /// Whether weights in data files must stay as they are, because those files will be reused.
    pub reuses_data_files: bool,
    /// Whether a weight's QuantizeLinear may be folded. TensorRT needs it, beside its DequantizeLinear.
    pub folds_quantize: bool,
    /// Whether the rules that wait for a request may run.
    pub grants_requests: bool,
    /// Whether those rules take a mask or a table to be as large as its dims are named, for lack of nodes to expand it.
    pub goes_by_names: bool,
    /// How many nodes the run has saved so far. A patch that does work for others too may spend them.
    pub spare_nodes: usize,
    /// Weights that look like the transpose of a table, and wait to be tied to it.
    pub untied: Vec<ValueId>,
}

/// A copy of a constant for each reader may cost as much as a node does, or this little in all.
const NODE_BYTES: u64 = 64;
const SPARE_BYTES: u64 = 4096;

impl Node<'_> {
    /// Whether the user asked for this operator to be left alone.
    pub fn is_kept(self) -> bool {
        self.graph.policy.kept.contains(&self.operation().op)
    }

    /// Whether rewrites may look into this node and absorb it.
    pub fn is_open(self) -> bool {
        self.op() != Op::Unknown && !self.is_kept()
    }
}

impl<'g> Value<'g> {
    /// A constant from which another may be computed.
    pub fn editable(self) -> Known<&'g Tensor> {
        let tensor = self.constant()?;
        let is_reused = self.graph.policy.reuses_data_files && tensor.stored().in_data_file().is_some();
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
                || (uses == 1 && tensor.stored().size() == size && !self.graph.policy.untied.contains(&self.id)),
            "the weight is shared, so a copy would grow the file",
        )?;
        Ok(tensor)
    }
}
