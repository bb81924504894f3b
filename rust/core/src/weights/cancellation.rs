//! Interrupts and failures in the middle of a weight.
//!
//! Rules ask questions such as "is this all zeros?", which have no room for a host or for an error. So every read of
//! a [`Source`](super::Source) and every write to [`Scratch`](super::Scratch) reports to the [`cancellable`] work of its thread.

use std::cell::RefCell;

use crate::{Error, Result};

struct Cancellation<'a> {
    poll: &'a dyn Fn() -> Result<()>,
    failure: RefCell<Option<Error>>,
}

scoped_tls_hkt::scoped_thread_local!(static CURRENT: for<'a> &'a Cancellation<'a>);

/// Runs `work`, whose loops over weights call `poll` as they go. The first failed read, write or poll is the
/// outcome, whatever `work` made of it.
pub fn cancellable<T>(poll: impl Fn() -> Result<()>, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let scope = Cancellation { poll: &poll, failure: RefCell::default() };
    let outcome = CURRENT.set(&scope, work);
    scope.failure.into_inner().map_or(outcome, Err)
}

/// Fails if a read or a write has failed since [`cancellable`] began, or if the work is to stop.
pub fn checkpoint() -> Result<()> {
    if !CURRENT.is_set() {
        return Ok(());
    }
    CURRENT.with(
        |scope| if scope.failure.borrow().is_some() { Err(abandoned()) } else { (scope.poll)().map_err(remember) },
    )
}

/// Hands `error` to the [`cancellable`] work, if there is any, and returns an error to pass on in its place.
pub fn remember(error: Error) -> Error {
    if !CURRENT.is_set() {
        return error;
    }
    CURRENT.with(|scope| _ = scope.failure.borrow_mut().get_or_insert(error));
    abandoned()
}

fn abandoned() -> Error {
    Error::Host("the work was abandoned".into())
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;
    use crate::ir::{DType, Tensor};
    use crate::weights::{Data, Scratch, Source, Span, Splicer};

    /// A file of holes that claims to hold `length` bytes.
    fn zeros(file_bytes: u64, length: u64) -> Data {
        let file = tempfile::tempfile().unwrap();
        file.set_len(file_bytes).unwrap();
        Data::Stored(Span { source: Source::file(file, None), offset: 0, length })
    }

    /// Asserts that `work`, which hides its errors and would take hours, ends with the third poll.
    fn assert_stops(work: impl FnOnce()) {
        let polls = Cell::new(0);
        let poll = || if polls.replace(polls.get() + 1) < 2 { Ok(()) } else { Err(Error::Host("stop".into())) };
        let outcome = cancellable(poll, || {
            work();
            Ok(())
        });
        assert_eq!((outcome.unwrap_err().to_string().as_str(), polls.get()), ("stop", 3));
    }

    #[test]
    fn a_failed_read_fails_the_work_that_ignored_it() {
        let cut_short = Tensor::new(DType::U8, &[4096], zeros(100, 4096));
        let outcome = cancellable(
            || Ok(()),
            || {
                assert!(checkpoint().is_ok() && cut_short.fill().is_none() && checkpoint().is_err());
                Ok(())
            },
        );
        assert!(matches!(outcome, Err(Error::Read { .. })));
    }

    #[test]
    fn every_loop_over_a_weight_can_be_stopped() {
        let (huge, tiny, scratch) = (zeros(1 << 36, 1 << 36), Data::from(vec![0; 16]), Scratch::default());
        assert_stops(|| _ = huge.full_hash());
        assert_stops(|| _ = huge.read_at(0, &mut vec![0; 64 << 20]));
        assert_stops(|| _ = scratch.materialize(&huge));
        for range in [0..0, 0..1] {
            let endless = std::iter::repeat((0, range));
            assert_stops(|| _ = Splicer::new(&[&tiny], &scratch).unwrap().splice(1 << 36, endless));
        }
    }
}
