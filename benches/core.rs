//! Decoding, the passes and the weight kernel, each by itself: `cargo bench`.

use std::hint::black_box;

use criterion::{BatchSize, Criterion, Throughput, criterion_group, criterion_main};
use fastsim_core::ir::{
    Attribute, DType, Declaration, Extent, Graph, Label, Model, Op, Operation, OpsetImport, Place, Tensor, ValueId,
};
use fastsim_core::proto::{self, Placement};
use fastsim_core::weights::{
    Bits, Converted, Data, Float, Floats, Packing, Permuted, Quantizer, Scheme, Scratch, Source, scan_ranges,
};
use fastsim_core::{Isolated, Options};

const LAYERS: usize = 1000;

/// Layers that each split their input into heads by arithmetic on its shape, and merge them again.
fn model_bytes() -> Vec<u8> {
    let mut graph = Graph::default();
    graph.opset = 18;
    let main = graph.add_scope(Label::default());
    let dims = [Extent::Named("batch".into()), Extent::Named("length".into()), Extent::Value(64)];
    let declared = Declaration::of_tensor(Some(DType::F32), Some(dims.map(Into::into).into()));
    let mut x = graph.add_input(main, "x".into(), declared.clone());
    for _ in 0..LAYERS {
        let [lead, heads] = [[0, 1], [4, 16]].map(|list| graph.add_constant(main, "list".into(), Tensor::list(&list)));
        let mut node = |op: Op, inputs: &[ValueId], attributes: &[Attribute]| {
            let operation = Operation { attributes: attributes.to_vec(), ..op.into() };
            let inputs: Vec<_> = inputs.iter().copied().map(Some).collect();
            graph.add_simple_node(Place::End(main), operation, &inputs, op.name().into())
        };
        let swap = [Attribute::new("perm", vec![0, 2, 1, 3])];
        let shape = node(Op::Shape, &[x], &[]);
        let sizes = node(Op::Gather, &[shape, lead], &[]);
        let target = node(Op::Concat, &[sizes, heads], &[Attribute::new("axis", 0)]);
        x = node(Op::Reshape, &[x, target], &[]);
        x = node(Op::Transpose, &[x], &swap);
        x = node(Op::Softmax, &[x], &[]);
        x = node(Op::Transpose, &[x], &swap);
        x = node(Op::Reshape, &[x, shape], &[]);
        x = node(Op::Tanh, &[x], &[]);
    }
    graph.add_output(main, x, Some(declared));
    let (opset_imports, functions, unmodelled) = (vec![OpsetImport::new("", 18)], Vec::new(), Vec::new());
    let model = Model { graph, ir_version: 8, opset_imports, functions, has_training_info: false, unmodelled };
    proto::encode(&model, &Placement::Inline).model_file.to_vec().unwrap()
}

fn graphs(criterion: &mut Criterion) {
    let source = Source::memory(model_bytes());
    let decode = || proto::decode(source.clone(), &Isolated).unwrap();
    let mut group = criterion.benchmark_group("graph");
    group.throughput(Throughput::Elements(9 * LAYERS as u64));
    group.bench_function("decode", |bencher| bencher.iter_with_large_drop(decode));
    group.bench_function("simplify", |bencher| {
        let simplify = |decoded| fastsim_core::simplify(decoded, &Options::default(), &Isolated).unwrap();
        bencher.iter_batched(decode, simplify, BatchSize::LargeInput);
    });
    let model = decode().model;
    group.bench_function("encode", |bencher| bencher.iter(|| proto::encode(&model, &Placement::Inline)));
}

/// A matrix larger than the caches, read through the same strips as one that is being saved.
fn weights(criterion: &mut Criterion) {
    const ROWS: usize = 4096;
    const ROW_BYTES: usize = 8192;
    let (matrix, mut output) = (Data::from(vec![1; ROWS * ROW_BYTES]), vec![1; ROWS * ROW_BYTES]);
    let mut group = criterion.benchmark_group("weights");
    group.throughput(Throughput::Bytes(matrix.size())).sample_size(20);
    group.bench_function("memcpy", |bencher| bencher.iter(|| matrix.read_at(0, black_box(&mut output)).unwrap()));
    for width in [1, 2, 4, 8] {
        let transposed = Permuted::over(&matrix, width, &[ROWS, ROW_BYTES / width], &[1, 0]);
        group.bench_function(format!("transpose {width}-byte elements"), |bencher| {
            bencher.iter(|| transposed.read_at(0, black_box(&mut output)).unwrap());
        });
    }
}

/// Throughput is in weights, on one thread but for the scan_ranges.
fn narrowing(criterion: &mut Criterion) {
    const SIDE: usize = 2048;
    let numbers =
        (0..(SIDE * SIDE) as u32).map(|index| (index.wrapping_mul(2_654_435_761) >> 16) as f32 / 65536.0 - 0.5);
    let singles = Data::from(numbers.flat_map(f32::to_le_bytes).collect::<Vec<_>>());
    let converted = Converted::over(&singles, Float::Single, Float::Half, false);
    let halves = Data::from(converted.read_all().unwrap().into_owned());
    let mut group = criterion.benchmark_group("narrowing");
    group.throughput(Throughput::Elements((SIDE * SIDE) as u64)).sample_size(20);
    group.bench_function("scan_ranges", |bencher| bencher.iter(|| scan_ranges(&[(&singles, Float::Single)]).unwrap()));

    let quantized = |data: &Data, float, is_transposed, bits, packing| {
        let matrix = Floats { data: data.clone(), float, rows: SIDE, columns: SIDE, is_transposed };
        let scheme = Scheme { bits, is_symmetric: bits == Bits::Eight, block: 32, scales: float, is_thorough: false };
        let [codes, ..] = Quantizer::over(matrix, scheme, packing, None, &Scratch::default()).unwrap();
        codes
    };
    for (name, data) in [
        ("float32 to float16", converted),
        ("float32 to int4", quantized(&singles, Float::Single, false, Bits::Four, Packing::PaddedColumns)),
        ("float32 to int8", quantized(&singles, Float::Single, false, Bits::Eight, Packing::PaddedColumns)),
        ("float32 to standard int4", quantized(&singles, Float::Single, false, Bits::Four, Packing::Rows)),
        ("transposed float16 to int4", quantized(&halves, Float::Half, true, Bits::Four, Packing::PaddedColumns)),
    ] {
        let mut output = vec![1; data.size() as usize];
        group.bench_function(name, |bencher| bencher.iter(|| data.read_at(0, black_box(&mut output)).unwrap()));
    }
}

criterion_group!(benches, graphs, weights, narrowing);
criterion_main!(benches);
