//! Running jobs on all cores, while the calling thread stays free to report progress and to notice an interrupt.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use super::checkpoint;
use crate::Result;

const MAX_THREADS: usize = 8;
/// Less work than this is not worth a thread.
const MIN_BYTES: u64 = 512 << 10;

/// How many threads to start for work on so many bytes.
pub fn threads_for(bytes: u64) -> usize {
    if bytes < MIN_BYTES { 0 } else { thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS) }
}

/// The result of each job, for work on so many bytes.
pub fn map<Job: Sync, T: Send + Sync>(
    bytes: u64,
    jobs: &[Job],
    work: impl Fn(&Job) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let jobs: Vec<_> = jobs.iter().map(|job| (job, OnceLock::new())).collect();
    run(
        threads_for(bytes),
        &jobs,
        |(job, result), (): &mut ()| work(job).map(|done| _ = result.set(done)),
        checkpoint,
    )?;
    checkpoint()?;
    Ok(jobs.into_iter().filter_map(|(_, result)| result.into_inner()).collect())
}

/// Runs the jobs, starting them in order, until one fails or `tick` does. Each thread has a `Room` for its buffers.
pub fn run<Job: Sync, Room: Default>(
    threads: usize,
    jobs: &[Job],
    work: impl Fn(&Job, &mut Room) -> Result<()> + Sync,
    mut tick: impl FnMut() -> Result<()>,
) -> Result<()> {
    let next = AtomicUsize::new(0);
    let worker = || {
        let mut room = Room::default();
        std::iter::from_fn(|| jobs.get(next.fetch_add(1, Relaxed))).try_for_each(|job| work(job, &mut room))
    };
    thread::scope(|scope| {
        let (sender, outcomes) = mpsc::channel();
        let spawn = |sender: mpsc::Sender<_>| thread::Builder::new().spawn_scoped(scope, move || sender.send(worker()));
        // Under a limit on memory or on processes, the system may start fewer.
        if std::iter::repeat_n(sender, threads).flat_map(spawn).count() == 0 {
            return worker();
        }
        loop {
            let outcome = match outcomes.recv_timeout(Duration::from_millis(50)) {
                Ok(outcome) => outcome,
                Err(RecvTimeoutError::Timeout) => tick(),
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
            };
            outcome.inspect_err(|_| next.store(jobs.len(), Relaxed))?;
        }
    })
}
