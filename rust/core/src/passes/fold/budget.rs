//! Choosing among folds that do not all fit an allowance, so that a second run chooses none of the rest.
//!
//! Taking the cheapest until the allowance is spent would not do: a second run has an allowance of its own, and would
//! go on where the first one stopped. So costs are put in classes by their power of two, whole classes are taken from
//! the cheapest up, and a run stops only at a place from which the next run could not reach another such place.

const CLASSES: usize = u64::BITS as usize + 1;

/// The classes that are taken.
pub struct Cutoff(usize);

impl Cutoff {
    /// This run has `room` left. One that started after `spent` more had been taken would have `renewed(spent)`.
    pub fn of(costs: impl Iterator<Item = u64>, room: u64, renewed: impl Fn(u64) -> u64) -> Self {
        let mut below = [0u64; CLASSES + 1];
        for cost in costs {
            below[class(cost) + 1] = below[class(cost) + 1].saturating_add(cost);
        }
        for class in 0..CLASSES {
            below[class + 1] = below[class + 1].saturating_add(below[class]);
        }
        let mut stop = CLASSES;
        while below[stop] > room {
            let is_out_of_reach = |&from: &usize| below[stop] - below[from] > renewed(below[from]);
            stop = (1..stop).rfind(is_out_of_reach).unwrap_or(1);
        }
        Self(stop)
    }

    pub fn covers(&self, cost: u64) -> bool {
        class(cost) < self.0
    }
}

/// What is free is in class 0, which is always taken.
fn class(cost: u64) -> usize {
    (u64::BITS - cost.leading_zeros()) as usize
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// What a run takes and what it leaves, where the allowance is 12,000 and a fiftieth of `size`.
    fn run(costs: &[u64], size: u64) -> (Vec<u64>, Vec<u64>) {
        let allowance = |spent| 12_000 + (size + spent) / 50;
        let cutoff = Cutoff::of(costs.iter().copied(), allowance(0), allowance);
        costs.iter().partition(|&&cost| cutoff.covers(cost))
    }

    #[test]
    fn a_large_cost_does_not_hold_up_a_small_one() {
        assert_eq!(run(&[49_000, 0, 512], 0).0, [0, 512]);
        assert_eq!(run(&[8000, 512, 8000], 0).0, [512]);
        assert_eq!(run(&[8000, 512, 8000], 1 << 20).0, [8000, 512, 8000]);
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn a_run_keeps_to_its_allowance_and_leaves_nothing_for_the_next(
            costs in prop::collection::vec((1..20_000u64, 0..8).prop_map(|(cost, shift)| cost >> shift), 0..40),
            size in 0..1_000_000u64,
        ) {
            let (taken, left) = run(&costs, size);
            let spent: u64 = taken.iter().sum();
            prop_assert!(spent <= 12_000 + size / 50);
            prop_assert_eq!(run(&left, size + spent).0, []);
        }
    }
}
