//! Writing what inference knows into `value_info` and into the declarations of outputs.

use std::sync::Arc;

use bstr::ByteSlice;
use rustc_hash::{FxHashMap, FxHashSet};

use super::open_scopes;
use crate::dim::{Dim, Symbol};
use crate::ir::{
    Class, DType, Declaration, DeclaredDim, Extent, Graph, Name, Op, Scope, ScopeId, Shape, Value, ValueId,
};

/// A longer formula is no help to a reader.
pub const MAX_FORMULA: usize = 96;

/// `is_resized` says that fixed dims of the inputs were overwritten, and so those of the outputs may be out of date.
/// Returns whether an output's declaration has come to be trusted, which may let more rules apply.
pub fn annotate(graph: &mut Graph, is_resized: bool) -> bool {
    let (mut namer, mut has_mended) = (Namer::new(graph), false);
    for scope in open_scopes(graph) {
        let values: Vec<ValueId> =
            graph.scope(scope).values().filter(|value| !value.is_input()).map(|value| value.id).collect();
        for value in values {
            graph.declare_shared(value, namer.value_info(graph.value(value)));
        }
        let outputs = graph
            .scope(scope)
            .declared_outputs()
            .map(|(value, declared)| namer.output(value, declared, scope == ScopeId::MAIN, is_resized));
        let doubted = |graph: &Graph| graph.scope(scope).outputs().filter(|it| it.may_be_misdeclared()).count();
        let before = doubted(graph);
        for (slot, declaration) in outputs.collect::<Vec<_>>().into_iter().enumerate() {
            graph.declare_output(scope, slot, Some(declaration));
        }
        has_mended |= doubted(graph) < before;
    }
    has_mended
}

/// The shapes as `value_info` would have them.
pub fn shapes(graph: &Graph, values: &[Value]) -> Vec<Option<Vec<DeclaredDim>>> {
    let mut namer = Namer::new(graph);
    values.iter().map(|&value| namer.shape(value)).collect()
}

/// Whether the dim follows dims of the inputs, and nothing else.
fn varies_freely(dim: &Dim) -> bool {
    dim.fixed().is_none() && dim.has_only(Symbol::is_of_input)
}

/// Whether only the model's own word gives a runtime the type of this value.
fn is_opaque(value: Value) -> bool {
    value.any_producer().is_some_and(|node| node.op() == Op::Unknown)
}

/// Runtimes take equal names for equal sizes, so two dims get one name only if they are one dim.
struct Namer {
    own: FxHashMap<Symbol, Name>,
    given: FxHashMap<Dim, Name>,
    taken: FxHashSet<Name>,
    anonymous: usize,
    /// The values of a graph have few types and shapes between them.
    declarations: FxHashMap<(DType, Option<Shape>), Arc<Declaration>>,
}

impl Namer {
    fn new(graph: &Graph) -> Self {
        let mut taken = FxHashSet::default();
        for scope in graph.main().all_scopes() {
            let stated = scope.inputs().filter_map(Value::declaration);
            taken.extend(
                stated
                    .chain(Scope::declared_outputs(scope).map(|(_, declared)| declared))
                    .flat_map(Declaration::dim_names)
                    .cloned(),
            );
        }
        // A name can stand for a dim only if all that bear it are that dim.
        let mut bearers = FxHashMap::<&Name, Option<&Dim>>::default();
        for input in graph.main().inputs() {
            let declared = input.declaration().and_then(Declaration::shape).unwrap_or_default();
            for (declared, dim) in declared.iter().zip(input.shape().unwrap_or_default()) {
                if let Some(name) = declared.extent.name() {
                    bearers.entry(name).or_insert(Some(dim)).take_if(|first| *first != dim);
                }
            }
        }
        let own = graph.origins.iter().filter_map(|(&symbol, origin)| {
            let name = origin.name.as_ref()?;
            (bearers.get(name)?.and_then(Dim::symbol) == Some(symbol)).then(|| (symbol, name.clone()))
        });
        Self {
            own: own.collect(),
            given: FxHashMap::default(),
            taken,
            anonymous: 0,
            declarations: FxHashMap::default(),
        }
    }

    /// A size, or the user's name for it.
    fn stated(&self, dim: &Dim) -> Option<Extent> {
        dim.fixed().map(Extent::Value).or_else(|| self.own.get(&dim.symbol()?).cloned().map(Extent::Named))
    }

    fn extent(&mut self, dim: &Dim) -> Extent {
        if let Some(extent) = self.stated(dim).or_else(|| self.given.get(dim).cloned().map(Extent::Named)) {
            return extent;
        }
        let formula = dim.formula(&|symbol| Some(self.own.get(&symbol)?.to_str().ok()?.to_owned()));
        let mut name = formula.filter(|formula| formula.len() <= MAX_FORMULA).map(Name::from);
        while name.as_ref().is_none_or(|name| !self.taken.insert(name.clone())) {
            self.anonymous += 1;
            name = Some(format!("unk__{}", self.anonymous).into());
        }
        Extent::Named(self.given.entry(dim.clone()).or_insert(name.unwrap_or_default()).clone())
    }

    fn value_info(&mut self, value: Value) -> Option<Arc<Declaration>> {
        if let Some(stated) = value.declaration().filter(|it| it.tensor.is_none() && is_opaque(value)) {
            return Some(stated.clone().into());
        }
        let unmodelled = value.declaration().map(|stored| stored.unmodelled.clone()).unwrap_or_default();
        let is_listed = !unmodelled.is_empty() || (value.any_producer().is_some() && !value.is_output());
        let dtype = value.dtype().ok().filter(|_| is_listed)?;
        let key = unmodelled.is_empty().then(|| (dtype, value.fact().shape.clone()));
        if let Some(known) = key.as_ref().and_then(|key| self.declarations.get(key)) {
            return Some(known.clone());
        }
        let declaration =
            Arc::new(Declaration { unmodelled, ..Declaration::of_tensor(Some(dtype), self.shape(value)) });
        self.declarations.extend(key.map(|key| (key, declaration.clone())));
        Some(declaration)
    }

    fn shape(&mut self, value: Value) -> Option<Vec<DeclaredDim>> {
        value.shape().ok().map(|shape| shape.iter().map(|dim| self.extent(dim).into()).collect())
    }

    /// The declaration stays, but for dims that always have one size, and for what it leaves out.
    fn output(&self, value: Value, declared: &Declaration, is_main: bool, is_resized: bool) -> Declaration {
        let mut declaration = declared.clone();
        // ONNX infers the type of a subgraph's output from the node that computes it, and a constant has none.
        let is_untyped = declared.dtype().is_none() && declared.other_type.is_empty();
        let is_spelled_out = is_main || (is_untyped && value.constant().is_ok());
        if is_untyped && is_spelled_out && value.dtype().is_ok() {
            declaration.tensor.get_or_insert_default().dtype = value.dtype().ok();
        }
        let Some(tensor) = &mut declaration.tensor else { return declaration };
        let Some(dims) = &mut tensor.shape else {
            let stated = |dim| DeclaredDim::from(self.stated(dim).unwrap_or_default());
            tensor.shape =
                value.shape().ok().filter(|_| is_spelled_out).map(|shape| shape.iter().map(stated).collect());
            return declaration;
        };
        // A runtime optimises by these sizes, which may have held for one input only. Of two views in a row,
        // onnxruntime makes one Reshape to the very shape that is declared.
        let is_view = |value: Value<'_>| value.any_producer().is_some_and(|node| node.op().class() == Class::View);
        let is_fused = is_view(value) && value.any_producer().is_some_and(|view| is_view(view.input(0)));
        // After no trips, what a Loop stacks has the declared shape.
        let is_binding = value.scope().owner().is_some_and(|owner| owner.op() == Op::Loop);
        let shape = value.shape().ok().filter(|shape| shape.len() == dims.len());
        for (axis, declared) in dims.iter_mut().enumerate() {
            let (dim, was_fixed) = (shape.map(|shape| &shape[axis]), declared.extent.size().is_some());
            let is_stale =
                (is_resized && dim.is_some()) || (!is_binding && (is_fused || dim.is_some_and(varies_freely)));
            if (dim.and_then(Dim::fixed).is_some() && (is_main || was_fixed)) || (was_fixed && is_stale) {
                declared.extent = dim.and_then(|dim| self.stated(dim)).unwrap_or_default();
            }
        }
        declaration
    }
}

/// Names each dynamic dim of an input, and leaves all others for the runtime to derive.
pub fn name_only_inputs(graph: &mut Graph) {
    let is_dynamic = |it: &Declaration| it.shape().unwrap_or_default().iter().any(|dim| dim.extent.size().is_none());
    let values =
        graph.main().all_scopes().flat_map(Scope::values).filter(|it| it.declaration().is_some_and(is_dynamic));
    let (inputs, inner): (Vec<Value>, Vec<Value>) = values.partition(|value| value.is_input());
    let named = |(index, input): (usize, Value)| {
        let mut declaration = input.declaration()?.clone();
        for (axis, dim) in declaration.tensor.as_mut()?.shape.as_mut()?.iter_mut().enumerate() {
            if dim.extent.size().is_none() && dim.extent.name().is_none() {
                dim.extent = Extent::Named(format!("input{index}_axis{axis}").into());
            }
        }
        (input.scope().id == ScopeId::MAIN).then_some((input.id, Some(declaration)))
    };
    let inner = inner.into_iter().filter(|&value| !is_opaque(value)).map(|value| (value.id, None));
    for (value, declaration) in inputs.into_iter().enumerate().filter_map(named).chain(inner).collect::<Vec<_>>() {
        graph.declare(value, declaration);
    }
}
