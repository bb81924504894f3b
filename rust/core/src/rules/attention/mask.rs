//! An attention's mask, as one term that is added to its scores.
//!
//! Attention gives zeros for a row in which every entry of the mask is `-inf`, and onnxruntime also where each is
//! the lowest float. Every left-padded batch has such rows. Written out, the first kind gives NaN unless a guard
//! follows, and the second the mean of the values. So the mask is changed, by too little to matter elsewhere,
//! until the two agree. Layers that share a mask come to share that work too, as equal nodes are merged.

use rustc_hash::FxHashSet;

use super::padded;
use crate::dim::Dim;
use crate::infer::broadcast;
use crate::ir::{Class, DType, Known, Node, Op, Reason, Tensor, Value, ValueId, ensure};
use crate::rewrite::Expr;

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
    pub shape: Vec<Dim>,
    /// The shape of the scores where it is applied, which may group their batch otherwise than the product does.
    pub applied_to: &'g [Dim],
    extremes: Extremes,
    /// Whether `term` holds only if no other is applied.
    is_final: bool,
    pub is_shared: bool,
}

impl<'g> Mask<'g> {
    /// `earlier`, then the `term` that `add` adds.
    pub fn plus(earlier: Option<Self>, add: Node<'g>, term: Value<'g>, dtype: DType) -> Known<Self> {
        let scores = add.input(usize::from(add.input(0) == term));
        let mut mask = Self::after(earlier.as_ref(), add, scores, term, dtype)?;
        mask.extremes = mask.extremes.and(Extremes::of(term));
        mask.term = earlier.map_or(term.into(), |earlier| add.make(Op::Add, [earlier.term, term.into()]).into());
        Ok(mask)
    }

    /// `earlier`, then the Where that has the scores at `slot` and one number at the other.
    pub fn filled(earlier: Option<Self>, choice: Node<'g>, slot: usize, dtype: DType) -> Known<Self> {
        let (scores, other) = (choice.input(slot), choice.input(3 - slot));
        let mut mask = Self::after(earlier.as_ref(), choice, scores, choice.input(0), dtype)?;
        ensure(broadcast(scores.shape()?, other.shape()?).as_deref() == Some(scores.shape()?), ENLARGES)?;
        let mut fill = other.fill()?.to_f64();
        if dtype == DType::F32 && earlier.is_none() && (SWALLOWS_SCORES..=OUTWEIGHED).contains(&fill) {
            (fill, mask.is_final) = (SWALLOWS_SCORES, true);
        }
        ensure(fill <= SWALLOWS_SCORES, "its mask replaces scores by a number that an added mask cannot stand for")?;
        mask.extremes = mask.extremes.and(Extremes::of_number(fill));
        let kept = earlier.map_or_else(|| mask.scalar(0.0), |earlier| earlier.term);
        mask.term =
            choice.make(Op::Where, [choice.input(0)]).input(slot, kept).input(3 - slot, mask.scalar(fill)).into();
        Ok(mask)
    }

    /// With the masked scores raised to at least `floor`.
    pub fn floored(mut self, floor: f64) -> Known<Self> {
        ensure(floor <= SWALLOWS_SCORES && !self.is_final, "its scores are clamped")?;
        self.term = self.near.make(Op::Max, [self.term.clone(), self.scalar(floor)]).into();
        self.extremes = Extremes { has_infinity: floor.is_infinite() && self.extremes.has_infinity, ..Extremes::ANY };
        Ok(self)
    }

    fn after(earlier: Option<&Self>, near: Node<'g>, scores: Value<'g>, operand: Value, dtype: DType) -> Known<Self> {
        let (applied_to, own) = (scores.shape()?, operand.shape()?);
        ensure(scores.dtype()? == dtype, "its mask has another type than its values")?;
        // Along the keys a larger mask would not fit the values, so there it needs no proof.
        let masked = broadcast(applied_to, own).filter(|masked| masked.len() == applied_to.len());
        let all_but_keys = |shape: &[Dim]| shape.split_last().map(|(_, rest)| rest.to_vec());
        ensure(masked.is_some_and(|masked| all_but_keys(&masked) == all_but_keys(applied_to)), ENLARGES)?;
        let fits = |earlier: &Self| !earlier.is_final && all_but_keys(earlier.applied_to) == all_but_keys(applied_to);
        ensure(earlier.is_none_or(fits), "its masks cannot be joined into one")?;
        Ok(Self {
            near,
            term: Expr::Omitted,
            dtype,
            shape: broadcast(earlier.map_or(&[], |earlier| &earlier.shape), own).ok_or(Reason(ENLARGES))?,
            applied_to,
            extremes: earlier.map_or(Extremes::NONE, |earlier| earlier.extremes),
            is_final: false,
            is_shared: operand.use_count() > 1 || earlier.is_some_and(|earlier| earlier.is_shared),
        })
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
    pub fn operand(&self, is_guarded: bool, has_heads: bool, sizes: [(&Dim, Expr); 2]) -> Known<Expr> {
        let mut term = self.with_masked_rows_kept(is_guarded);
        let [.., queries, keys] = padded::<4>(&self.shape)?;
        if self.shape.len() < 2 || [&queries, &keys] != [sizes[0].0, sizes[1].0] {
            let entry =
                |(own, (dim, size)): (Dim, (&Dim, Expr))| if own == *dim { Tensor::list(&[1]).into() } else { size };
            let target = super::list_of(self.near, [queries, keys].into_iter().zip(sizes).map(entry).collect());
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
        if value.dtype()?.integer_range().is_some() {
            return Ok(Self::NONE);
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
            op => crate::ir::matches(matches!(op.class(), Class::Move | Class::View))?,
        }
        sources.extend(node.inputs());
        Ok(Self::NONE)
    }
}
