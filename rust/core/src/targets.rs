//! What each runtime runs best, as data. `docs/next-tools.md` has the measurement behind every entry.

use crate::Target;
use crate::ir::{DType, Model, Op};

pub struct Profile {
    pub title: &'static str,
    /// Operators that the runtime runs faster than what they stand for. The opset is raised for them, and no others.
    pub gains_by: &'static [Op],
    /// Whether onnxruntime's own operators may be written.
    pub has_runtime_operators: bool,
    /// Rules whose result the runtime runs worse, or wrongly.
    pub off: &'static [&'static str],
    /// Rules that are off unless a target names them here.
    pub on: &'static [&'static str],
    /// The first release of the runtime that runs a model, if that is known.
    pub needs: fn(&Model) -> Option<String>,
}

const STANDARD: Profile =
    Profile { title: "", gains_by: &[], has_runtime_operators: false, off: &[], on: &[], needs: |_| None };

/// In the order of [`Target`].
pub static TARGETS: [Profile; 3] = [
    Profile {
        title: "onnxruntime",
        gains_by: &[Op::Attention, Op::LayerNormalization, Op::RMSNormalization, Op::RotaryEmbedding],
        has_runtime_operators: true,
        off: &[],
        on: &["residual-sum"],
        needs: first_onnxruntime,
    },
    Profile { title: "OpenVINO", off: &["attention", "hard-sigmoid", "rotary-embedding"], ..STANDARD },
    Profile { title: "ncnn", off: &["attention", "rotary-embedding", "zero-state"], ..STANDARD },
];

impl Profile {
    pub fn of(target: Option<Target>) -> &'static Self {
        target.map_or(&STANDARD, |target| &TARGETS[target as usize])
    }

    pub fn turns_off(&self, rule: &str) -> bool {
        let is_special = TARGETS.iter().any(|profile| profile.on.contains(&rule));
        self.off.contains(&rule) || (is_special && !self.on.contains(&rule))
    }

    pub fn gains_by(&self, op: &str) -> bool {
        self.gains_by.iter().any(|own| own.name() == op)
    }
}

fn first_onnxruntime(model: &Model) -> Option<String> {
    let by_opset = match model.graph.opset {
        ..=17 => 12,
        18 => 14,
        19 => 15,
        20 => 17,
        21 => 20,
        22 => 22,
        23 => 23,
        _ => return None,
    };
    let by_format = match model.ir_version {
        ..=8 => 12,
        9 => 16,
        10 => 18,
        11 => 23,
        _ => return None,
    };
    let by_operator = model.graph.main().all_nodes().map(|node| match node.op() {
        // Earlier ones load these, but give NaN for a wholly masked row, or overflow.
        Op::Attention if node.optional_input(3).is_some() => 28,
        Op::Attention if node.input(0).dtype() == Ok(DType::F16) => 25,
        Op::GatherBlockQuantized | Op::MatMulNBits => 23,
        _ => 0,
    });
    Some(format!("onnxruntime 1.{}", by_operator.fold(i64::max(by_opset, by_format), i64::max)))
}
