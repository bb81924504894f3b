//! What the core tells of a run, as read-only Python classes.

use std::collections::BTreeMap;

use fastsim_core::{Accuracy, ir};
use pyo3::prelude::*;

/// Declares each class together with `of`, which fills its fields from the core's value.
macro_rules! records {
    ($($name:ident($source:ident: $from:ty) { $($field:ident: $type:ty = $value:expr,)* })*) => {$(
        #[pyclass(frozen, get_all, module = "fastsim._core")]
        #[derive(Clone)]
        pub struct $name {
            $($field: $type,)*
        }

        impl $name {
            pub fn of($source: $from) -> Self {
                Self { $($field: $value,)* }
            }
        }
    )*};
}

records! {
    Report(report: &fastsim_core::Report) {
        before: BTreeMap<String, u64> = report.before.clone(),
        after: BTreeMap<String, u64> = report.after.clone(),
        rules: Vec<(String, u64)> = report.rules.clone(),
        notes: Vec<String> = report.notes.clone(),
        warnings: Vec<String> = report.warnings.clone(),
        has_cache_in_place: bool = report.has_cache_in_place,
        sweeps: u64 = report.sweeps,
        steps: u64 = report.steps,
        trace: Vec<Step> = report.trace.iter().map(Step::of).collect(),
        examples: Vec<Step> = report.examples.iter().map(Step::of).collect(),
    }

    Step(step: &fastsim_core::Step) {
        rule: String = step.rule.to_string(),
        subject: String = step.subject.clone(),
        removed: Vec<NodeSummary> = step.effect.removed.iter().map(NodeSummary::of).collect(),
        added: Vec<NodeSummary> = step.effect.added.iter().map(NodeSummary::of).collect(),
        replaced: Vec<(Port, Port)> = step.effect.replaced.iter().map(|(a, b)| (Port::of(a), Port::of(b))).collect(),
        is_partial: bool = step.effect.is_partial,
    }

    NodeSummary(node: &ir::NodeSummary) {
        operator: String = node.op.clone(),
        attributes: Vec<String> = node.attributes.clone(),
        text: String = node.text.clone(),
        inputs: Vec<Port> = node.inputs.iter().map(Port::of).collect(),
        outputs: Vec<Port> = node.outputs.iter().map(Port::of).collect(),
    }

    Port(port: &ir::Port) {
        identity: usize = port.value.index(),
        name: String = port.name.clone(),
        form: String = port.form.clone(),
        is_constant: bool = port.is_constant,
    }

    Explanation(group: fastsim_core::Explanation) {
        operator: String = group.op,
        nodes: usize = group.count,
        reason: String = group.reason,
        example: String = group.example,
    }

    Rule(rule: &'static fastsim_core::Rule) {
        name: &'static str = &rule.name,
        description: &'static str = rule.description,
        accuracy: &'static str = match rule.accuracy {
            Accuracy::Exact => "exact",
            Accuracy::Rounds => "rounds",
            Accuracy::Lossy => "lossy",
        },
    }
}

#[pymethods]
impl Step {
    fn forwarded(&self) -> Vec<(Port, Port)> {
        let is_computed =
            |port: &Port| self.added.iter().flat_map(|it| &it.outputs).any(|it| it.identity == port.identity);
        self.replaced.iter().filter(|(_, new)| !is_computed(new)).cloned().collect()
    }

    fn changes(&self) -> Vec<String> {
        let mut lines: Vec<_> = self.removed.iter().map(|node| format!("  - {}", node.text)).collect();
        lines.extend(self.added.iter().map(|node| format!("  + {}", node.text)));
        for (old, new) in self.forwarded() {
            lines.push(format!("  {} is now {}", old.name, if new.is_constant { new.form } else { new.name }));
        }
        lines.extend(self.is_partial.then(|| "  and more nodes".into()));
        lines
    }
}
