//! The ONNX wire format, to and from the IR.
//!
//! The reader is our own because generated ones drop unknown fields or copy every weight. This one steps over
//! weights and leaves spans in their place. Field numbers are those of `onnx.proto`.

mod bindings;
mod declaration;
mod decode;
mod decode_node;
mod decode_tensor;
mod duplicates;
mod encode;
mod encode_tensor;
pub mod excerpt;
mod locations;
mod names;
mod operands;
mod order;
mod reader;
pub mod sharding;
mod writer;

pub(crate) use self::encode_tensor::most_padding;
pub use declaration::container_type;
pub use decode::{Decoded, decode, decode_with, decode_without_data};
pub use encode::{encode, metadata_entry};
pub use encode_tensor::Placement;
pub use locations::data_locations;

/// Protobuf's limit on one message.
pub const MAX_MESSAGE_BYTES: u64 = i32::MAX as u64;

mod model {
    pub const IR_VERSION: u32 = 1;
    pub const GRAPH: u32 = 7;
    pub const OPSET_IMPORT: u32 = 8;
    pub const METADATA: u32 = 14;
    pub const TRAINING_INFO: u32 = 20;
    pub const FUNCTION: u32 = 25;
}

mod opset {
    pub const DOMAIN: u32 = 1;
    pub const VERSION: u32 = 2;
}

mod function {
    pub const NAME: u32 = 1;
    pub const INPUT: u32 = 4;
    pub const OUTPUT: u32 = 5;
    pub const NODE: u32 = 7;
    pub const OPSET_IMPORT: u32 = 9;
    pub const DOMAIN: u32 = 10;
    pub const DEFAULT: u32 = 11;
    pub const VALUE_INFO: u32 = 12;
    pub const OVERLOAD: u32 = 13;
}

mod graph {
    pub const NODE: u32 = 1;
    pub const NAME: u32 = 2;
    pub const INITIALIZER: u32 = 5;
    pub const INPUT: u32 = 11;
    pub const OUTPUT: u32 = 12;
    pub const VALUE_INFO: u32 = 13;
    pub const ANNOTATION: u32 = 14;
    pub const SPARSE_INITIALIZER: u32 = 15;
}

mod annotation {
    pub const TENSOR: u32 = 1;
    pub const PARAMETER: u32 = 2;
}

mod entry {
    pub const KEY: u32 = 1;
    pub const VALUE: u32 = 2;
}

mod node {
    pub const INPUT: u32 = 1;
    pub const OUTPUT: u32 = 2;
    pub const NAME: u32 = 3;
    pub const OP_TYPE: u32 = 4;
    pub const ATTRIBUTE: u32 = 5;
    pub const DOMAIN: u32 = 7;
    pub const OVERLOAD: u32 = 8;
    pub const DEVICE_CONFIGURATION: u32 = 10;
}

mod attribute {
    pub const NAME: u32 = 1;
    pub const FLOAT: u32 = 2;
    pub const INT: u32 = 3;
    pub const STRING: u32 = 4;
    pub const TENSOR: u32 = 5;
    pub const GRAPH: u32 = 6;
    pub const FLOATS: u32 = 7;
    pub const INTS: u32 = 8;
    pub const STRINGS: u32 = 9;
    pub const TENSORS: u32 = 10;
    pub const GRAPHS: u32 = 11;
    pub const TYPE: u32 = 20;
    pub const REFERENCE: u32 = 21;
    pub const SPARSE: u32 = 22;

    /// The field that holds the value, for each `AttributeType` from 1 on.
    pub const BY_TYPE: [u32; 11] = [FLOAT, INT, STRING, TENSOR, GRAPH, FLOATS, INTS, STRINGS, TENSORS, GRAPHS, SPARSE];
}

mod tensor {
    pub const DIMS: u32 = 1;
    pub const DATA_TYPE: u32 = 2;
    pub const FLOAT_DATA: u32 = 4;
    pub const INT32_DATA: u32 = 5;
    pub const STRING_DATA: u32 = 6;
    pub const INT64_DATA: u32 = 7;
    pub const NAME: u32 = 8;
    pub const RAW_DATA: u32 = 9;
    pub const DOUBLE_DATA: u32 = 10;
    pub const UINT64_DATA: u32 = 11;
    pub const EXTERNAL_DATA: u32 = 13;
    pub const DATA_LOCATION: u32 = 14;
}

mod sparse {
    pub const VALUES: u32 = 1;
    pub const INDICES: u32 = 2;
    pub const DIMS: u32 = 3;
}
