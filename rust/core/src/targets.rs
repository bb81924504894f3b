//! What each runtime runs best, as data. `docs/targets.md` has the measurement behind every entry.

use crate::Target;

pub struct Profile {
    /// The opset is raised as far as a rule would gain by it, but not beyond this.
    pub highest_opset: i64,
    /// Domains of the runtime's own whose operators may be written.
    pub domains: &'static [&'static str],
    /// Rules whose result the runtime runs worse, or wrongly.
    pub off: &'static [&'static str],
    /// Rules that are off unless a target names them here.
    pub on: &'static [&'static str],
}

const STANDARD: Profile = Profile { highest_opset: 0, domains: &[], off: &[], on: &[] };

const ONNXRUNTIME: Profile =
    Profile { highest_opset: 23, domains: &["com.microsoft"], off: &["group-norm"], ..STANDARD };
const OPENVINO: Profile = Profile { off: &["hard-sigmoid"], ..STANDARD };
const NCNN: Profile = Profile { off: &["zero-state"], ..STANDARD };

impl Profile {
    pub fn of(target: Option<Target>) -> &'static Self {
        match target {
            None => &STANDARD,
            Some(Target::OnnxRuntime) => &ONNXRUNTIME,
            Some(Target::OpenVino) => &OPENVINO,
            Some(Target::Ncnn) => &NCNN,
        }
    }

    pub fn turns_off(&self, rule: &str) -> bool {
        let is_special = [ONNXRUNTIME, OPENVINO, NCNN].iter().any(|profile| profile.on.contains(&rule));
        self.off.contains(&rule) || (is_special && !self.on.contains(&rule))
    }
}
