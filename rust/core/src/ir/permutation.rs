//! Permutations of axes.

use std::ops::Deref;

use smallvec::SmallVec;

/// As in Transpose: axis `i` of the result is axis `self[i]` of the operand.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Permutation(SmallVec<[usize; 6]>);

/// The derived one would go axis by axis.
impl Clone for Permutation {
    fn clone(&self) -> Self {
        Self(SmallVec::from_slice(self))
    }
}

impl Deref for Permutation {
    type Target = [usize];

    fn deref(&self) -> &[usize] {
        &self.0
    }
}

impl FromIterator<usize> for Permutation {
    fn from_iter<T: IntoIterator<Item = usize>>(axes: T) -> Self {
        // For so few, this takes half as long as `collect`.
        let mut all = SmallVec::new();
        axes.into_iter().for_each(|axis| all.push(axis));
        Self(all)
    }
}

impl Permutation {
    /// `None` unless `axes` holds each of `0..axes.len()` once, and no more than a tensor can have.
    pub fn parse(axes: &[i64]) -> Option<Self> {
        let bit = |&axis: &i64| 1u64.checked_shl(axis.try_into().ok()?);
        let seen = axes.iter().try_fold(0, |seen, axis| Some(seen | bit(axis)?))?;
        (seen.trailing_ones() as usize == axes.len()).then(|| axes.iter().map(|&axis| axis as usize).collect())
    }

    pub fn to_attribute(&self) -> Vec<i64> {
        self.iter().map(|&axis| axis as i64).collect()
    }

    pub fn is_identity(&self) -> bool {
        self.is_sorted()
    }

    pub fn apply<T: Clone>(&self, items: &[T]) -> Vec<T> {
        self.iter().map(|&axis| items[axis].clone()).collect()
    }

    /// This permutation followed by `next`.
    pub fn then(&self, next: &Self) -> Self {
        next.iter().map(|&axis| self[axis]).collect()
    }

    pub fn inverse(&self) -> Self {
        let mut inverse = self.clone();
        self.iter().enumerate().for_each(|(place, &axis)| inverse.0[axis] = place);
        inverse
    }

    /// The same order for a tensor that lacks the operand's axes `removed`.
    pub fn without(&self, removed: &[usize]) -> Self {
        let kept = self.iter().filter(|axis| !removed.contains(axis));
        kept.map(|axis| axis - removed.iter().filter(|&gone| gone < axis).count()).collect()
    }

    /// The same order for a tensor that has new axes at `added`, which stay where they are.
    pub fn with(&self, added: &[usize]) -> Self {
        let rank = self.len() + added.len();
        let old: Vec<usize> = (0..rank).filter(|axis| !added.contains(axis)).collect();
        let mut wider: Self = (0..rank).collect();
        old.iter().zip(self.iter()).for_each(|(&place, &axis)| wider.0[place] = old[axis]);
        wider
    }
}
