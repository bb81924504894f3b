//! TensorRT.

use super::{BASE, Quantized, Target};

pub static TARGET: Target = Target { name: "tensorrt", title: "TensorRT", quantized: Quantized::Symmetric, ..BASE };
