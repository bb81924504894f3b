//! Any bytes are refused, or are decoded, simplified and encoded as a model that decodes again.
#![no_main]

use fastsim_core::proto::{self, Placement};
use fastsim_core::weights::Source;
use fastsim_core::{Isolated, Options};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(decoded) = proto::decode(Source::memory(bytes.to_vec()), &Isolated) else { return };
    let Ok(simplified) = fastsim_core::simplify(decoded, &Options::default(), &Isolated) else { return };
    let written = proto::encode(&simplified.model, &Placement::Inline).model_file.to_vec().unwrap();
    if let Err(error) = proto::decode(Source::memory(written), &Isolated) {
        panic!("the result does not decode: {error}");
    }
});
