//! The first release of onnxruntime that runs a model rightly on the CPU. Releases are the `x` of `1.x`.

use crate::ir::{DType, Model, Node, Op, OpsetImport, Value};

/// Of each domain: the last version that each release takes.
const OPSETS: &[(&str, &[(i64, i64)])] = &[
    ("", &[(17, 12), (18, 14), (19, 15), (20, 17), (21, 20), (22, 22), (23, 23), (25, 24), (26, 25), (28, 32)]),
    ("ai.onnx.ml", &[(3, 12), (4, 17), (5, 18)]),
];
/// The same for the version of the format.
const FORMATS: &[(i64, i64)] = &[(8, 12), (9, 16), (10, 18), (11, 23), (13, 24), (14, 32)];
/// `kernels.txt` starts here, so that is all that is known of its oldest operators of other domains.
const OLDEST_LISTED: i64 = 16;

/// `None` if the model is newer than the tables.
pub fn first(model: &Model) -> Option<String> {
    let version = |domain: &str| OpsetImport::version_of(&model.opset_imports, domain.as_bytes()).unwrap_or(0);
    let taking = |table: &[(i64, i64)], version| table.iter().find(|row| version <= row.0).map(|row| row.1);
    let mut release = taking(FORMATS, model.ir_version)?;
    for (domain, table) in OPSETS {
        release = release.max(taking(table, version(domain))?);
    }
    let rows = include_str!("kernels.txt").lines().filter_map(Kernel::parse);
    let mut kernels: Vec<Kernel> = rows.filter(|kernel| kernel.since <= version(kernel.domain)).collect();
    kernels.sort_by_key(Kernel::key);
    for node in model.roots().flat_map(|root| model.graph.scope(root).all_nodes()) {
        let key: (&[u8], &[u8]) = (node.domain(), node.op_type());
        let own = kernels[kernels.partition_point(|it| it.key() < key)..].iter().take_while(|it| it.key() == key);
        let needed = own.filter(|kernel| kernel.is_needed_by(node)).map(|kernel| kernel.release);
        release = needed.fold(release.max(without_faults(node)), i64::max);
    }
    Some(format!("onnxruntime 1.{release}"))
}

/// What no list of kernels tells: earlier releases load these, and fail or go wrong as they run.
fn without_faults(node: Node) -> i64 {
    let has_odd_blocks = || node.input(2).fixed_shape().is_ok_and(|dims| dims.last().is_some_and(|it| it % 2 == 1));
    let has_packed_zeros =
        || node.int("bits") != Some(8) && node.optional_input(3).is_some_and(|it| it.dtype() == Ok(DType::U8));
    match node.op() {
        // NaN for a wholly masked row.
        Op::Attention if node.optional_input(3).is_some() => 28,
        // The product of queries and keys overflows.
        Op::Attention if node.input(0).dtype() == Ok(DType::F16) => 25,
        // A cache of 8 bits: 1.27 is wrong under a bias, and 1.28 takes only float32.
        Op::GroupQueryAttention if node.optional_input(12).is_some() => {
            if node.input(0).dtype() == Ok(DType::F32) {
                28
            } else {
                29
            }
        }
        // The padding of a row's zero points is taken for the first of the next row.
        Op::GatherBlockQuantized if has_packed_zeros() && has_odd_blocks() => 27,
        Op::GatherBlockQuantized | Op::MatMulNBits => 23,
        _ if node.domain() == "com.microsoft" => OLDEST_LISTED,
        _ => 0,
    }
}

/// A line of `kernels.txt`, which says how it is written.
struct Kernel {
    release: i64,
    domain: &'static str,
    name: &'static str,
    since: i64,
    condition: Option<&'static str>,
}

impl Kernel {
    fn parse(line: &'static str) -> Option<Self> {
        let mut words = line.split(' ');
        let (release, operator) = (words.next()?.parse().ok()?, words.next()?);
        let (domain, name) = operator.rsplit_once('.').unwrap_or(("", operator));
        Some(Self { release, domain, name, since: words.next()?.parse().ok()?, condition: words.next() })
    }

    fn key(&self) -> (&'static [u8], &'static [u8]) {
        (self.domain.as_bytes(), self.name.as_bytes())
    }

    fn is_needed_by(&self, node: Node) -> bool {
        let Some(condition) = self.condition else { return true };
        let (subject, dtype) = condition.split_once('=').unwrap_or((condition, ""));
        let Ok(slot) = subject.parse() else { return node.attribute(subject).is_some() };
        let has_type = |input: Value| dtype.is_empty() || input.dtype().is_ok_and(|own| Ok(own.0) == dtype.parse());
        node.optional_input(slot).is_some_and(has_type)
    }
}
