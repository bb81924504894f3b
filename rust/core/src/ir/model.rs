//! A graph with what surrounds it in a model file.

use super::{Attribute, Foreign, Graph, Name, ScopeId, Unmodelled};

#[derive(Clone)]
pub struct Model {
    pub graph: Graph,
    pub ir_version: i64,
    pub opset_imports: Vec<OpsetImport>,
    pub functions: Vec<Function>,
    /// Training graphs refer to the main graph by name, so nothing in it may change.
    pub has_training_info: bool,
    pub unmodelled: Unmodelled,
}

#[derive(Clone)]
pub struct OpsetImport {
    /// Empty for the default domain, however the input spelled it.
    pub domain: Name,
    pub version: i64,
    pub unmodelled: Unmodelled,
}

#[derive(Clone)]
pub struct Function {
    pub id: Foreign,
    /// A scope of the model's graph that no node owns.
    pub body: ScopeId,
    pub defaults: Vec<Attribute>,
    pub opset_imports: Vec<OpsetImport>,
    pub unmodelled: Unmodelled,
}

impl OpsetImport {
    pub fn new(domain: impl Into<Name>, version: i64) -> Self {
        Self { domain: domain.into(), version, unmodelled: Unmodelled::new() }
    }

    pub fn version_of(imports: &[Self], domain: &[u8]) -> Option<i64> {
        imports.iter().rfind(|import| import.domain == domain).map(|import| import.version)
    }
}

impl Function {
    /// The body, and any graphs among the defaults.
    pub fn scopes(&self) -> impl Iterator<Item = ScopeId> {
        std::iter::once(self.body).chain(self.defaults.iter().flat_map(Attribute::scopes).copied())
    }
}

impl AsMut<Graph> for Model {
    fn as_mut(&mut self) -> &mut Graph {
        &mut self.graph
    }
}

impl Model {
    /// At its first version, unless it is imported already.
    pub fn import_where_used(&mut self, domain: &str) {
        let is_imported = OpsetImport::version_of(&self.opset_imports, domain.as_bytes()).is_some();
        if !is_imported && self.graph.main().all_nodes().any(|node| node.domain() == domain) {
            self.opset_imports.push(OpsetImport::new(domain, 1));
        }
    }

    /// The scopes that no node owns.
    pub fn roots(&self) -> impl Iterator<Item = ScopeId> {
        std::iter::once(ScopeId::MAIN).chain(self.functions.iter().flat_map(Function::scopes))
    }
}
