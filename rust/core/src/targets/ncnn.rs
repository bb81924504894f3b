//! ncnn, through its converter pnnx.

use super::{BASE, Target};

pub static TARGET: Target =
    Target { name: "ncnn", title: "ncnn", off: &["attention", "rotary-embedding", "zero-state"], ..BASE };
