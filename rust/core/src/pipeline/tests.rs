//! Rules that no table has, run by the real driver: what a patch can express, and what its check refuses.

use super::{Run, validate};
use crate::ir::{
    Attribute, DType, Declaration, Extent, Graph, Label, Model, Node, Op, Operation, OpsetImport, Place, Reason,
};
use crate::proto::Decoded;
use crate::rewrite::{On, Patch, Rewrite, Rule};
use crate::{Isolated, Options, Simplified};

/// A model from lines such as `y = Add a b`. Names that no line defines are inputs, of type `float[N,4]`.
fn model(lines: &[&str], outputs: &[&str]) -> Decoded {
    let mut graph = Graph::default();
    graph.opset = 17;
    let main = graph.add_scope(Label::default());
    let find = |graph: &Graph, name: &str| graph.main().values().find(|value| value.name() == name).map(|it| it.id);
    for line in lines {
        let [result, "=", op, operands @ ..] = &line.split(' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
        let mut operand = |&name: &&str| {
            let shape = vec![Extent::Named(format!("{name}_rows").into()).into(), Extent::Value(4).into()];
            let declaration = Declaration::of_tensor(Some(DType::F32), Some(shape));
            find(&graph, name).or_else(|| Some(graph.add_input(main, name.into(), declaration)))
        };
        let operands: Vec<_> = operands.iter().map(&mut operand).collect();
        let mut operation = Operation::foreign(b"", op.as_bytes(), 17);
        operation.attributes.extend((operation.op == Op::Concat).then(|| Attribute::new("axis", 0)));
        graph.add_simple_node(Place::End(main), operation, &operands, (*result).into());
    }
    for name in outputs {
        graph.add_output(main, find(&graph, name).unwrap(), Some(Declaration::default()));
    }
    let (functions, unmodelled) = Default::default();
    let opset_imports = vec![OpsetImport::new("", 17)];
    let model = Model { graph, ir_version: 8, opset_imports, functions, has_training_info: false, unmodelled };
    Decoded { model, sources: Vec::new(), stored_bytes: 0 }
}

fn run(on: &'static [Op], rewrite: fn(Node) -> Rewrite, lines: &[&str], outputs: &[&str]) -> Simplified {
    let rule = Rule::new("planted", On::Ops(on), rewrite, "");
    planted(rule, model(lines, outputs), &Options::default())
}

fn planted(rule: Rule, model: Decoded, options: &Options) -> Simplified {
    let defaults = Options::default();
    let mut run = Run::start(model, &defaults, &Isolated).unwrap();
    run.ledger.rules = validate::rule_set(&[rule], options, &Isolated).unwrap().into();
    run.finish().unwrap()
}

fn nodes(run: &Simplified) -> Vec<String> {
    run.model.graph.main().nodes().map(|node| node.to_string()).collect()
}

fn skip_norm(norm: Node) -> Rewrite {
    let add = norm.input(0).produced_by(Op::Add)?;
    let fused = norm.make(Operation::foreign(b"vendor", b"SkipNorm", 1), add.inputs().chain([norm.input(1)]));
    let results = fused.outputs(2);
    Ok(Patch::forward(results[0].clone()).absorbing(add.output(), results[1].clone()))
}

#[test]
fn a_sum_that_is_still_read_is_absorbed() {
    let lines = ["sum = Add a b", "normed = LayerNormalization sum gain", "y = Mul normed sum"];
    let run = run(&[Op::LayerNormalization], skip_norm, &lines, &["y"]);
    assert_eq!(nodes(&run), ["normed, sum = vendor.SkipNorm (a, b, gain)", "y = Mul (normed, sum)"]);

    let [example] = &run.report.examples[..] else { panic!("one rule fires") };
    let texts = |sketches: &[crate::ir::Sketch]| sketches.iter().map(|it| it.text.clone()).collect::<Vec<_>>();
    assert_eq!(texts(&example.effect.removed), ["sum = Add (a, b)", "normed = LayerNormalization (sum, gain)"]);
    assert_eq!(texts(&example.effect.added), nodes(&run)[..1]);
}

#[test]
fn the_new_node_moves_ahead_of_an_earlier_reader() {
    let lines = ["sum = Add a b", "y = Relu sum", "normed = LayerNormalization sum gain"];
    let run = run(&[Op::LayerNormalization], skip_norm, &lines, &["y", "normed"]);
    assert_eq!(nodes(&run), ["normed, sum = vendor.SkipNorm (a, b, gain)", "y = Relu (sum)"]);
}

fn cached_product(product: Node) -> Rewrite {
    let concat = product.input(0).produced_by(Op::Concat)?;
    let fused = product.make(Operation::foreign(b"vendor", b"Cached", 1), concat.inputs().chain([product.input(1)]));
    let results = fused.outputs(2);
    Ok(Patch::forward(results[0].clone()).absorbing(concat.output(), results[1].clone()))
}

#[test]
fn a_concat_that_is_an_output_is_absorbed() {
    let run =
        run(&[Op::Mul], cached_product, &["present = Concat past new", "y = Mul present mask"], &["y", "present"]);
    assert_eq!(
        run.model.graph.main().to_string(),
        "graph (float[?,4] past, float[?,4] new, float[?,4] mask) => (float[?,4] y, float[?,4] present) {\n  \
         y, present = vendor.Cached (past, new, mask)\n}"
    );
}

#[test]
fn a_patch_that_needs_the_shape_of_its_own_result_declines() {
    let lines =
        ["present = Concat past new", "size = Shape present", "mask = ConstantOfShape size", "y = Pow present mask"];
    let run = run(&[Op::Pow], cached_product, &lines, &["y", "present"]);
    assert_eq!(nodes(&run).len(), lines.len());
    let reason = "a value that it would replace is read before the new node could compute it";
    assert_eq!(run.objections("planted", &Isolated), [reason]);
}

#[test]
fn a_rule_that_adds_a_node_is_refused() {
    let wrapping = |relu: Node| Ok(relu.make(Op::Abs, [relu.make(Op::Max, [relu.input(0), relu.input(0)])]).into());
    let forwarding = |relu: Node| Ok(Patch::forward(relu.make(Op::Abs, [relu.make(Op::Neg, [relu.input(0)])])));
    for rewrite in [wrapping, forwarding] {
        let run = run(&[Op::Relu], rewrite, &["y = Relu x"], &["y"]);
        assert_eq!(nodes(&run), ["y = Relu (x)"]);
        assert_eq!(run.objections("planted", &Isolated), ["it would add more nodes than it removes"]);
    }
}

#[test]
fn a_node_that_is_read_elsewhere_pays_for_nothing() {
    let swap = |neg: Node| {
        let inner = neg.input(0).produced_by(Op::Tanh)?;
        Ok(neg.make(Op::Tanh, [neg.make(Op::Neg, [inner.input(0)])]).into())
    };
    let lines = ["t = Tanh x", "y = Neg t"];
    assert_eq!(nodes(&run(&[Op::Neg], swap, &lines, &["y"])), ["y_Neg = Neg (x)", "y = Tanh (y_Neg)"]);
    assert_eq!(nodes(&run(&[Op::Neg], swap, &lines, &["y", "t"])), ["t = Tanh (x)", "y = Neg (t)"]);
}

#[test]
fn a_skipped_rule_is_not_even_asked() {
    let rule = Rule::new("planted", On::Ops(&[Op::Relu]), |_| -> Result<_, Reason> { panic!("it was asked") }, "");
    let options = Options { skip: vec!["planted".into()], ..Options::default() };
    let run = planted(rule, model(&["y = Relu x"], &["y"]), &options);
    assert_eq!(nodes(&run), ["y = Relu (x)"]);
}
