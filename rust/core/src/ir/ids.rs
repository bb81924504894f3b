//! Typed indices into the graph's arenas. They are never reused.

use std::num::NonZeroU32;

macro_rules! id {
    ($name:ident) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(NonZeroU32);

        impl $name {
            pub const fn new(index: usize) -> Self {
                assert!(index < u32::MAX as usize, "the graph has too many entities");
                Self(NonZeroU32::MIN.saturating_add(index as u32))
            }

            pub fn index(self) -> usize {
                self.0.get() as usize - 1
            }
        }
    };
}

id!(NodeId);
id!(ValueId);
id!(ScopeId);

impl ScopeId {
    pub const MAIN: Self = Self::new(0);
}
