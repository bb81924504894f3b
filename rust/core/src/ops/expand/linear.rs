//! Products.

use super::{Expansion, NOT_FIXED};
use crate::dim::Dim;
use crate::ir::{Known, Node, Op, Reason, ensure};
use crate::ops::einsum::{ELLIPSIS, Equation, MISFIT};
use crate::rewrite::{Builder, Rewrite, Term};

pub fn of(op: Op) -> Option<Expansion> {
    Some(match op {
        Op::Conv => as_image,
        Op::Einsum => einsum,
        Op::Gemm => gemm,
        Op::MatMul => vector_product,
        _ => return None,
    })
}

/// Along one axis, as over an image of one row.
fn as_image(conv: Node) -> Rewrite {
    ensure(conv.input(0).rank()? == 3, "no other operator convolves")?;
    let builder = Builder::new(conv);
    let (x, kernel) = (builder.input(0)?.unsqueeze([2]), builder.input(1)?.unsqueeze([2]));
    let mut image = conv.draft().input(0, x).input(1, kernel);
    for name in ["dilations", "kernel_shape", "pads", "strides"] {
        image = match conv.ints(name) {
            Some(&[before, after]) => image.attribute(name, vec![0, before, 0, after]),
            Some(&[size]) => image.attribute(name, vec![1, size]),
            _ => image,
        };
    }
    Ok(builder.term(image, x.dtype).along(Op::Squeeze, &[2]).into())
}

fn gemm(node: Node) -> Rewrite {
    let builder = Builder::new(node);
    let operand = |slot, flag| builder.input(slot).map(|it| if node.flag(flag) { it.transpose(&[1, 0]) } else { it });
    let scaled = |term, name| match node.float(name).unwrap_or(1.0) {
        1.0 => term,
        factor => Term::with(term, Op::Mul, term.number(factor.into())),
    };
    let product = scaled(operand(0, "transA")?.with(Op::MatMul, operand(1, "transB")?), "alpha");
    let addend = builder.optional_input(2)?.filter(|_| node.float("beta") != Some(0.0));
    Ok(addend.map_or(product, |addend| product + scaled(addend, "beta")).into())
}

fn vector_product(node: Node) -> Rewrite {
    let builder = Builder::new(node);
    let (left, right) = (builder.input(0)?, builder.input(1)?);
    Ok(match (node.input(0).rank()?, node.input(1).rank()?) {
        (rank, 1) => left.with(Op::MatMul, right.unsqueeze([1])).along(Op::Squeeze, &[rank as i64 - 1]),
        (1, rank) => left.unsqueeze([0]).with(Op::MatMul, right).along(Op::Squeeze, &[rank as i64 - 2]),
        _ => return Err(Reason("no other operator multiplies matrices")),
    }
    .into())
}

/// A label of the equation, and for the axes of its ellipsis how many follow.
type Label = (u8, usize);

/// An operand of an Einsum, with a label for each axis.
struct Labelled<'s> {
    term: Term<'s>,
    labels: Vec<Label>,
}

impl<'s> Labelled<'s> {
    fn has(&self, label: &Label) -> bool {
        self.labels.contains(label)
    }

    /// Summed over the axes that are not `needed`.
    fn reduced(self, needed: impl Fn(&Label) -> bool) -> Self {
        let axes: Vec<i64> = (0..).zip(&self.labels).filter(|(_, it)| !needed(it)).map(|(axis, _)| axis).collect();
        let term =
            if axes.is_empty() { self.term } else { self.term.along(Op::ReduceSum, &axes).along(Op::Squeeze, &axes) };
        Self { term, labels: self.labels.into_iter().filter(needed).collect() }
    }

    /// With its axes in `order`, and one of size 1 for each that it lacks. Broadcasting supplies the first `implied`.
    fn arranged(&self, order: &[Label], implied: usize) -> Term<'s> {
        let order = &order[order.iter().take(implied).take_while(|label| !self.has(label)).count()..];
        let perm: Vec<i64> = order
            .iter()
            .filter_map(|label| self.labels.iter().position(|own| own == label))
            .map(|axis| axis as i64)
            .collect();
        self.term.transpose(&perm).unsqueeze((0..order.len()).filter(|&axis| !self.has(&order[axis])))
    }

    /// The product, summed over the axes that are not `needed`. Free axes beyond one for each side become batch axes,
    /// which takes no sizes.
    fn times(self, other: Self, needed: impl Fn(&Label) -> bool, size: impl Fn(&Label) -> Known<i64>) -> Known<Self> {
        const ROW: Label = (0, 0);
        const COLUMN: Label = (0, 1);
        let left = self.reduced(|label| needed(label) || other.has(label));
        let right = other.reduced(|label| needed(label) || left.has(label));
        let (shared, mut rows): (Vec<Label>, Vec<Label>) = left.labels.iter().partition(|label| right.has(label));
        let mut columns: Vec<Label> = right.labels.iter().copied().filter(|label| !left.has(label)).collect();
        let (batch, summed): (Vec<Label>, Vec<Label>) = shared.into_iter().partition(&needed);
        if summed.is_empty() {
            let labels = [batch, rows, columns].concat();
            return Ok(Self {
                term: left.arranged(&labels, labels.len()) * right.arranged(&labels, labels.len()),
                labels,
            });
        }
        let (row, column) = (rows.pop().unwrap_or(ROW), columns.pop().unwrap_or(COLUMN));
        let lead = [batch, rows, columns].concat();
        let product = if let [only] = summed[..] {
            let order = |matrix: [Label; 2]| [&lead[..], &matrix].concat();
            left.arranged(&order([row, only]), lead.len())
                .with(Op::MatMul, right.arranged(&order([only, column]), lead.len()))
        } else {
            let target = [vec![0; lead.len() + 1], vec![summed.iter().map(size).product::<Known<i64>>()?]].concat();
            let merged = |side: &Self, free| side.arranged(&[&lead[..], &[free], &summed].concat(), 0).reshape(&target);
            let mut swap: Vec<i64> = (0..target.len() as i64).collect();
            swap.swap(lead.len(), lead.len() + 1);
            merged(&left, row).with(Op::MatMul, merged(&right, column).transpose(&swap))
        };
        let labels = [lead, vec![row, column]].concat();
        let units: Vec<i64> = (0..).zip(&labels).filter(|(_, it)| it.0 == 0).map(|(axis, _)| axis).collect();
        let term = if units.is_empty() { product } else { product.along(Op::Squeeze, &units) };
        Ok(Self { term, labels: labels.into_iter().filter(|label| label.0 != 0).collect() })
    }
}

fn einsum(node: Node) -> Rewrite {
    let (builder, equation) = (Builder::new(node), Equation::of(node));
    let sizes = equation.sizes(node)?;
    let labels = |term: &[u8], unnamed: usize| -> Vec<Label> {
        let axes =
            |&label: &u8| (0..if label == ELLIPSIS { unnamed } else { 1 }).rev().map(move |index| (label, index));
        term.iter().flat_map(axes).collect()
    };
    let size = |&(label, index): &Label| sizes.get(&label)?.iter().nth_back(index);
    let result = labels(&equation.result, sizes[&ELLIPSIS].len());
    let mut operands = Vec::new();
    for (term, input) in equation.operands.iter().zip(node.inputs()) {
        let own = labels(term, (input.rank()? + 1).saturating_sub(term.len()));
        ensure(own.len() == input.rank()?, MISFIT.0)?;
        ensure((1..own.len()).all(|at| !own[..at].contains(&own[at])), "it takes a diagonal")?;
        // Unlike MatMul, Einsum broadcasts along an axis that it sums.
        let is_stretched =
            |(label, dim): (&Label, &Dim)| *dim == 1 && size(label) != Some(dim) && !result.contains(label);
        ensure(!own.iter().zip(input.shape()?).any(is_stretched), "it broadcasts along an axis that it sums")?;
        operands.push(Labelled { term: builder.value(input)?, labels: own });
    }
    let mut product = operands.remove(0);
    while !operands.is_empty() {
        let next = operands.remove(0);
        let needed = |label: &Label| result.contains(label) || operands.iter().any(|later| later.has(label));
        product = product
            .times(next, needed, |label| size(label).and_then(Dim::fixed).filter(|&it| it > 0).ok_or(NOT_FIXED))?;
    }
    Ok(product.reduced(|label| result.contains(label)).arranged(&result, 0).into())
}
