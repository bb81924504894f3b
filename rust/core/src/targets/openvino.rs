//! OpenVINO.

use super::{BASE, Target};

pub static TARGET: Target =
    Target { name: "openvino", title: "OpenVINO", off: &["attention", "hard-sigmoid", "rotary-embedding"], ..BASE };
