//! What has been proved about the dims of the inputs.
//!
//! A claim holds throughout the scope of the node that makes it, for earlier nodes too: a run in which it is false
//! fails there. It never leaves that scope, which may not run at all.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Claim;
use crate::dim::{Dim, Symbol};
use crate::ir::{Fact, Graph, Scope, ScopeId};

/// Each binding is put into all earlier ones, so there is a limit to them in one scope.
const MAX_BINDINGS: usize = 2048;

/// Each symbol stands for a dim made of symbols that are not bound, or else for itself as a size that is not 0.
type Bindings = FxHashMap<Symbol, Dim>;

#[derive(Default)]
pub struct Proofs {
    bindings: FxHashMap<ScopeId, Bindings>,
    /// Dims that are not 0, although each of their symbols may be.
    formulas: FxHashSet<(ScopeId, Dim)>,
}

impl Proofs {
    pub fn is_empty(&self) -> bool {
        self.bindings.is_empty() && self.formulas.is_empty()
    }

    pub fn has_formulas(&self) -> bool {
        !self.formulas.is_empty()
    }

    /// Says whether any claim was news.
    pub fn add_all(&mut self, graph: &Graph, claims: impl Iterator<Item = (ScopeId, Claim)>) -> bool {
        // The layers that read one mask agree with each other, even where nothing is known of its length.
        let (mut first_equals, mut is_news) = (FxHashMap::<(ScopeId, Dim), Dim>::default(), false);
        let (conditional, plain): (Vec<_>, Vec<_>) =
            claims.partition(|(_, claim)| matches!(claim, Claim::NonzeroIf(..)));
        for (id, claim) in plain.into_iter().chain(conditional) {
            let scope = graph.scope(id);
            match claim {
                Claim::Nonzero(dim) => is_news |= self.add_nonzero(scope, &dim),
                Claim::NonzeroIf(dim, other) => {
                    is_news |= self.is_nonzero(scope, &other) && self.add_nonzero(scope, &dim)
                }
                Claim::Equal(a, b) => {
                    is_news |= self.add_equality(scope, &a, &b);
                    is_news |= self.add_equality(scope, first_equals.entry((id, a)).or_insert(b.clone()), &b);
                }
            }
        }
        is_news
    }

    pub fn imply(&self, scope: Scope, claim: &Claim) -> bool {
        match claim {
            Claim::Equal(a, b) => self.simplest(scope, a) == self.simplest(scope, b),
            Claim::Nonzero(dim) | Claim::NonzeroIf(dim, _) => self.is_nonzero(scope, dim),
        }
    }

    fn is_nonzero(&self, scope: Scope, dim: &Dim) -> bool {
        self.simplest(scope, dim).is_nonzero_if(&[])
    }

    pub fn refine(&self, scope: Scope, fact: &mut Fact) {
        for dims in [&mut fact.shape, &mut fact.contents].into_iter().flatten().filter(|_| !self.is_empty()) {
            if dims.iter().any(|dim| dim.fixed().is_none()) {
                *dims = dims.iter().map(|dim| self.simplest(scope, dim)).collect();
            }
        }
    }

    fn simplest(&self, scope: Scope, dim: &Dim) -> Dim {
        let outside = scope.owner().map_or_else(|| dim.clone(), |owner| self.simplest(owner.scope(), dim));
        let bindings = self.bindings.get(&scope.id);
        // Most symbols that are bound to themselves are known not to be 0 by the time that they occur in a fact.
        let is_news = |symbol: Symbol, value: &Dim| !(symbol.is_nonzero() && value.symbol() == Some(symbol));
        let dim = outside.substitute(&|symbol| bindings?.get(&symbol).filter(|it| is_news(symbol, it)).cloned());
        if self.has_formulas() && self.formulas.contains(&(scope.id, dim.clone())) {
            dim.into_nonzero_size()
        } else {
            dim
        }
    }

    fn add_nonzero(&mut self, scope: Scope, dim: &Dim) -> bool {
        let mut is_news = false;
        for factor in self.simplest(scope, &dim.unconditional()).factors() {
            is_news |= match factor.symbol() {
                _ if factor.is_nonzero() || !factor.is_nonnegative() || !factor.has_only(Symbol::is_of_input) => false,
                Some(symbol) => self.bind(scope, symbol, symbol.nonzero().into()),
                None => self.formulas.insert((scope.id, factor)),
            };
        }
        is_news
    }

    fn add_equality(&mut self, scope: Scope, a: &Dim, b: &Dim) -> bool {
        let Some((symbol, value)) = self.simplest(scope, &(a - b).unconditional()).solve() else { return false };
        let was_nonzero = Dim::from(symbol).is_nonzero();
        let is_news = self.bind(scope, symbol, value.clone());
        (is_news && was_nonzero && self.add_nonzero(scope, &value)) | is_news
    }

    /// Other symbols than those of the inputs last only for one sweep.
    fn bind(&mut self, scope: Scope, symbol: Symbol, value: Dim) -> bool {
        let has_room = self.bindings.get(&scope.id).is_none_or(|bindings| bindings.len() < MAX_BINDINGS);
        if !(has_room && symbol.is_of_input() && value.has_only(Symbol::is_of_input)) {
            return false;
        }
        let bindings = self.bindings.entry(scope.id).or_default();
        // An outer binding that came later may bring back a symbol that is bound here.
        if bindings.get(&symbol).is_some_and(|known| known.symbol() != Some(symbol) || *known == value) {
            return false;
        }
        for earlier in bindings.values_mut() {
            *earlier = earlier.substitute(&|other| (other == symbol).then(|| value.clone()));
        }
        bindings.insert(symbol, value);
        true
    }
}
