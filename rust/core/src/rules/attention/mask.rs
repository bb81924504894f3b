//! An attention's mask, as one term that is added to its scores.
//!
//! Attention gives zeros for a row in which every entry of the mask is `-inf`, and onnxruntime also where each is
//! the lowest float. Every left-padded batch has such rows. Written out, the first kind gives NaN unless a guard
//! follows, and the second the mean of the values. So the mask is changed, by too little to matter elsewhere,
//! until the two agree. Layers that share a mask come to share that work too, as equal nodes are merged.

use rustc_hash::FxHashSet;

use super::{are_named_alike, is_named_like, lead_of, needs_no_expand, padded, widens};
use crate::dim::{Dim, broadcast};
use crate::ir::{DType, Known, Node, Op, Reason, Tensor, Value, ValueId, ensure};
use crate::rewrite::{Expr, Policy};

/// In float32, adding any score to a number below this leaves that number.
const SWALLOWS_SCORES: f64 = -1e30;
/// A score that is replaced by this or less has no weight beside one that is not.
const OUTWEIGHED: f64 = -1e9;
/// float16 keeps too few bits of a score that is added to more than this.
const BLURS_HALF_SCORES: f64 = 64.0;

pub struct Mask<'g> {
    near: Node<'g>,
    term: Expr,
    dtype: DType,
    shape: Vec<Dim>,
    /// The leading axes of the scores where it is applied, which may group them otherwise than the product does.
    pub groups: &'g [Dim],
    queries: &'g Dim,
    extremes: Extremes,
    /// Whether `term` holds only if no other is applied.
    is_final: bool,
}

impl<'g> Mask<'g> {
    /// `earlier`, then the `term` that `add` adds.
    pub fn plus(earlier: Option<Self>, add: Node<'g>, term: Value<'g>, dtype: DType) -> Known<Self> {
        let scores = add.input(usize::from(add.input(0) == term));
        let mut mask = Self::after(earlier, add, scores, term, dtype)?;
        mask.extremes = mask.extremes.and(Extremes::of(term));
        mask.term = match mask.term {
            Expr::Omitted => term.into(),
            earlier => add.make(Op::Add, [earlier, term.into()]).into(),
        };
        Ok(mask)
    }

    /// `earlier`, then the Where that has the scores at `slot` and one number at the other.
    pub fn filled(earlier: Option<Self>, choice: Node<'g>, slot: usize, dtype: DType) -> Known<Self> {
        let (scores, other) = (choice.input(slot), choice.input(3 - slot));
        let is_first = earlier.is_none();
        let mut mask = Self::after(earlier, choice, scores, choice.input(0), dtype)?;
        ensure(broadcast(scores.shape()?, other.shape()?).as_deref() == Some(scores.shape()?), ENLARGES)?;
        let mut fill = other.fill()?.to_f64();
        if dtype == DType::F32 && is_first && (SWALLOWS_SCORES..=OUTWEIGHED).contains(&fill) {
            (fill, mask.is_final) = (SWALLOWS_SCORES, true);
        }
        ensure(fill <= SWALLOWS_SCORES, "its mask replaces scores by a number that an added mask cannot stand for")?;
        mask.extremes = mask.extremes.and(Extremes::of_number(fill));
        let kept = if is_first { mask.scalar(0.0) } else { mask.term.clone() };
        mask.term =
            choice.make(Op::Where, [choice.input(0)]).input(slot, kept).input(3 - slot, mask.scalar(fill)).into();
        Ok(mask)
    }

    /// With the masked scores scaled, by a factor that neither overflows a masked score nor brings it back.
    pub fn times(mut self, factor: f64) -> Known<Self> {
        ensure((1.0 / 64.0..=1.0).contains(&factor) && !self.is_final, "its scores are scaled after its mask")?;
        self.term = self.near.make(Op::Mul, [self.term.clone(), self.scalar(factor)]).into();
        Ok(self)
    }

    /// With the masked scores raised to at least `floor`.
    pub fn floored(mut self, floor: f64) -> Known<Self> {
        ensure(floor <= SWALLOWS_SCORES && !self.is_final, "its scores are clamped")?;
        self.term = self.near.make(Op::Max, [self.term.clone(), self.scalar(floor)]).into();
        self.extremes = Extremes { has_infinity: floor.is_infinite() && self.extremes.has_infinity, ..Extremes::ANY };
        Ok(self)
    }

    /// `earlier` or an empty mask, with the shape that it has once `operand` is applied to `scores` too.
    fn after(earlier: Option<Self>, near: Node<'g>, scores: Value<'g>, operand: Value, dtype: DType) -> Known<Self> {
        ensure(scores.dtype()? == dtype, "its mask has another type than its values")?;
        let ([groups @ .., queries, _], own) = (scores.shape()?, operand.shape()?) else {
            return Err(Reason::NO_MATCH);
        };
        let (term, shape, extremes) = (Expr::Omitted, Vec::new(), Extremes::NONE);
        let mask = match earlier {
            Some(earlier) => earlier.regrouped(groups)?,
            None => Self { near, term, dtype, shape, groups, queries, extremes, is_final: false },
        };
        // Along the keys a larger mask would not fit the values, so there it needs no proof. Rows that are cut from
        // a table may be too few for the queries, and then the original fails or is left with no tokens.
        let fits = |rows: &Dim| {
            rows.broadcast(mask.queries).is_some_and(|both| is_named_like(near, &both, mask.queries))
                || (*rows != 0 && near.graph.by_name(rows).is_at_most(&near.graph.by_name(mask.queries)))
        };
        let keeps_groups = broadcast(groups, lead_of(own)).is_some_and(|both| are_named_alike(near, &both, groups));
        ensure(keeps_groups && own.iter().nth_back(1).is_none_or(fits), ENLARGES)?;
        Ok(Self { shape: broadcast(&mask.shape, own).ok_or(Reason(ENLARGES))?, ..mask })
    }

    /// Ready to be joined to a later mask, by which the heads may have been taken out of the batch.
    fn regrouped(mut self, groups: &'g [Dim]) -> Known<Self> {
        let apart = Reason("its masks cannot be joined into one");
        ensure(!self.is_final, apart.0)?;
        if widens(self.near, self.groups, groups) {
            return Ok(self);
        }
        if self.shape.len() > 2 {
            let ([_, heads], [folded]) = (groups, self.groups) else { return Err(apart) };
            let heads = heads.fixed().filter(|_| is_named_like(self.near, &self.shape[0], folded)).ok_or(apart)?;
            let wider = self.near.make(Op::Unsqueeze, [self.term]).axes([1]);
            self.term = self.near.make(Op::Reshape, [wider]).input(1, Tensor::list(&[-1, heads, 0, 0])).into();
            self.shape.splice(..1, groups.iter().cloned());
        }
        Ok(Self { groups, ..self })
    }

    fn scalar(&self, number: f64) -> Expr {
        Tensor::from_floats(self.dtype, &[], [number]).into()
    }

    /// The term, with wholly masked rows that give under Attention what they gave before.
    fn with_masked_rows_kept(&self, is_guarded: bool) -> Expr {
        let apply = |op, a: Expr, b: Expr| Expr::from(self.near.make(op, [a, b]));
        let Extremes { largest, has_infinity } = self.extremes;
        let (term, gives_nan) = (self.term.clone(), has_infinity && !is_guarded);
        let peak =
            || Expr::from(self.near.make(Op::ReduceMax, [self.term.clone()]).param(crate::ir::Param::Axes, vec![-1]));
        // One step from the lowest float32 toward zero, as a share of it.
        let step = f64::from(f32::EPSILON) / 2.0;
        match self.dtype {
            // onnxruntime adds the written-out mask in float32, where the scores outlast it. A row that is lifted
            // until its peak is 0 has the same Softmax, and keeps them in float16 too.
            DType::F16 if largest > BLURS_HALF_SCORES && is_guarded => {
                apply(Op::Sub, term, apply(Op::Max, peak(), self.scalar(half::f16::MIN.into())))
            }
            DType::F16 if largest > BLURS_HALF_SCORES || gives_nan => apply(Op::Sub, term, peak()),
            // -inf less -inf is NaN, and a row of the lowest float rises by one step.
            DType::F32 if gives_nan => apply(Op::Sub, term, apply(Op::Mul, peak(), self.scalar(step))),
            DType::F32 if largest > -SWALLOWS_SCORES => apply(Op::Mul, term, self.scalar(1.0 - step)),
            _ => term,
        }
    }

    /// The operand for Attention. onnxruntime wants its last two axes in full, so `sizes` gives them, each as a
    /// dim and as a list of one entry. `has_heads` says whether a third axis from the end is the heads.
    pub fn operand(&self, policy: &Policy, is_guarded: bool, has_heads: bool, sizes: [(&Dim, Expr); 2]) -> Known<Expr> {
        ensure(!self.shape.is_empty(), "its mask is one number")?;
        let mut term = self.with_masked_rows_kept(is_guarded);
        let [.., queries, keys] = padded::<4>(&self.shape)?;
        let is_full = |own: &Dim, dim: &Dim| needs_no_expand(self.near, policy, own, dim);
        if self.shape.len() < 2 || !is_full(&queries, sizes[0].0) || !is_full(&keys, sizes[1].0) {
            let entry = |(own, (dim, size)): (Dim, (&Dim, Expr))| {
                if is_full(&own, dim) { Tensor::list(&[1]).into() } else { size }
            };
            let target = self.near.list_of([queries, keys].into_iter().zip(sizes).map(entry).collect());
            term = self.near.make(Op::Expand, [term, target]).into();
        }
        if !has_heads && self.shape.len() == 3 {
            term = self.near.make(Op::Unsqueeze, [term]).axes([1]).into();
        }
        Ok(term)
    }
}

const ENLARGES: &str = "its mask may be larger than its scores";

/// The far ends of the numbers that a mask is built from. Overflow on the way is rounding, and does not count.
#[derive(Clone, Copy)]
struct Extremes {
    /// The largest magnitude that is finite.
    largest: f64,
    has_infinity: bool,
}

impl Extremes {
    const NONE: Self = Self { largest: 0.0, has_infinity: false };
    const ANY: Self = Self { largest: f64::MAX, has_infinity: true };
    const MAX_VISITS: usize = 64;
    /// A larger constant is not read.
    const MAX_ELEMENTS: u64 = 1 << 20;

    fn of_number(number: f64) -> Self {
        Self { largest: if number.is_finite() { number.abs() } else { 0.0 }, has_infinity: !number.is_finite() }
    }

    fn and(self, other: Self) -> Self {
        Self { largest: self.largest.max(other.largest), has_infinity: self.has_infinity || other.has_infinity }
    }

    fn of(mask: Value) -> Self {
        let (mut extremes, mut pending, mut seen) = (Self::NONE, vec![mask], FxHashSet::<ValueId>::default());
        while let Some(value) = pending.pop() {
            if seen.len() == Self::MAX_VISITS {
                return Self::ANY;
            }
            if seen.insert(value.id) {
                extremes = extremes.and(Self::added_by(value, &mut pending).unwrap_or(Self::ANY));
            }
        }
        extremes
    }

    /// What `value` brings in by itself. The values from which it takes the rest go to `sources`.
    fn added_by<'g>(value: Value<'g>, sources: &mut Vec<Value<'g>>) -> Known<Self> {
        let of_tensor = |tensor: &Tensor| {
            crate::ir::matches(tensor.count() <= Self::MAX_ELEMENTS)?;
            Ok(tensor.floats()?.into_iter().map(Self::of_number).fold(Self::NONE, Self::and))
        };
        if let Some(range) = value.dtype()?.integer_range() {
            return Ok(Self::of_number(range.max as f64));
        }
        if let Ok(tensor) = value.constant() {
            return of_tensor(tensor);
        }
        let node = value.producer()?;
        match node.op() {
            Op::ConstantOfShape => return of_tensor(&node.fill_value()),
            // Narrowing makes -inf of float32's lowest.
            Op::Cast if node.input(0).dtype()?.is_float() => {
                crate::ir::matches(node.input(0).dtype()?.fits_in(value.dtype()?))?
            }
            Op::Abs
            | Op::Add
            | Op::Cast
            | Op::Max
            | Op::Min
            | Op::Mul
            | Op::Neg
            | Op::ScatterND
            | Op::Sub
            | Op::Where => {}
            op => crate::ir::matches(op.only_moves())?,
        }
        // Indices, sizes and conditions are not among its numbers.
        sources.extend(node.inputs().filter(|input| node.op() == Op::Cast || input.dtype() == value.dtype()));
        Ok(Self::NONE)
    }
}
