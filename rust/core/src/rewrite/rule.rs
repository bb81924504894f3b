//! A rule: its name, what it does to a model's results, and the function that finds where it applies.

use std::borrow::Cow;
use std::sync::Arc;

use super::{Patch, Policy};
use crate::ir::{Class, Known, Node, Op};

/// A patch, or the reason for declining.
pub type Rewrite = Known<Patch>;

#[derive(Clone)]
pub struct Rule {
    pub name: Cow<'static, str>,
    pub description: &'static str,
    pub accuracy: Accuracy,
    /// Whether it belongs to the late phase, and waits until the other rules have simplified all that comes before a
    /// node. A large pattern that is taken too early may have to leave out a part.
    pub is_late: bool,
    /// Whether it waits until the model is served and narrowed, since its result would stand in the way of that.
    pub is_final: bool,
    /// `None` for work that a pass does, because it must see more than a node and those before it.
    pub matcher: Option<Matcher>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Accuracy {
    /// No bit of any result changes.
    Exact,
    /// The results are equal in real arithmetic only.
    Rounds,
    /// The results change. Such a rule runs only when it is asked for.
    Lossy,
}

#[derive(Clone)]
pub struct Matcher {
    pub on: On,
    finder: Finder,
    /// The operator that the rule writes, if not every opset has it.
    pub writes: Option<Op>,
}

#[derive(Clone)]
enum Finder {
    BuiltIn(fn(Node) -> Rewrite),
    /// It runs only if the user has asked for an opset or a target, because its operator refuses some inputs.
    OnRequest(fn(Node, &Policy) -> Rewrite),
    /// It holds a user's pattern, and checks its own patches, since it has other matches to try if one is refused.
    Own(Arc<OwnFinder>),
}

type OwnFinder = dyn Fn(Node, &Policy) -> Rewrite + Send + Sync;

/// The nodes that a rule is tried on.
#[derive(Clone)]
pub enum On {
    Ops(&'static [Op]),
    Class(Class),
    /// Known only at run time. [`Op::Unknown`] may be among them.
    Listed(Arc<[Op]>),
}

impl Rule {
    const fn with(name: &'static str, matcher: Option<Matcher>, description: &'static str) -> Self {
        Self {
            name: Cow::Borrowed(name),
            description,
            accuracy: Accuracy::Exact,
            is_late: false,
            is_final: false,
            matcher,
        }
    }

    /// A name for edits that a pass makes.
    pub const fn pass(name: &'static str, description: &'static str) -> Self {
        Self::with(name, None, description)
    }

    /// A rule that the sweep tries on the nodes `on`.
    pub const fn new(name: &'static str, on: On, rewrite: fn(Node) -> Rewrite, description: &'static str) -> Self {
        Self::with(name, Some(Matcher { on, finder: Finder::BuiltIn(rewrite), writes: None }), description)
    }

    /// A fusion of the late phase that waits to be asked for.
    pub const fn on_request(
        name: &'static str,
        on: On,
        rewrite: fn(Node, &Policy) -> Rewrite,
        description: &'static str,
    ) -> Self {
        Self::with(name, Some(Matcher { on, finder: Finder::OnRequest(rewrite), writes: None }), description)
            .rounds()
            .late()
    }

    pub fn needs_request(&self) -> bool {
        matches!(self.matcher, Some(Matcher { finder: Finder::OnRequest(_), .. }))
    }

    /// One of the user's. It counts as exact, because whoever asks for it answers for it.
    pub fn own(name: String, on: Vec<Op>, rewrite: impl Fn(Node, &Policy) -> Rewrite + Send + Sync + 'static) -> Self {
        let matcher = Matcher { on: On::Listed(on.into()), finder: Finder::Own(Arc::new(rewrite)), writes: None };
        Self { name: name.into(), matcher: Some(matcher), ..Self::pass("", "") }
    }

    pub fn is_own(&self) -> bool {
        matches!(self.matcher, Some(Matcher { finder: Finder::Own(_), .. }))
    }

    pub const fn rounds(mut self) -> Self {
        self.accuracy = Accuracy::Rounds;
        self
    }

    pub const fn late(mut self) -> Self {
        self.is_late = true;
        self
    }

    pub const fn finally(mut self) -> Self {
        self.is_final = true;
        self
    }

    pub const fn lossy(mut self) -> Self {
        self.accuracy = Accuracy::Lossy;
        self
    }

    pub const fn writes(mut self, op: Op) -> Self {
        if let Some(matcher) = &mut self.matcher {
            matcher.writes = Some(op);
        }
        self
    }

    /// The patch for `node`, checked and ready to be applied. Asking changes nothing.
    pub fn propose(&self, node: Node, policy: &Policy) -> Rewrite {
        let matcher = self.matcher.as_ref().ok_or(crate::ir::Reason::NO_MATCH)?;
        crate::ir::matches(!self.is_final || policy.is_final)?;
        match &matcher.finder {
            Finder::BuiltIn(rewrite) => rewrite(node)?.checked(node, policy),
            Finder::OnRequest(rewrite) => rewrite(node, policy)?.checked(node, policy),
            Finder::Own(rewrite) => rewrite(node, policy),
        }
    }

    /// The operator that this rule would write, and the opset to ask for, if it cannot run without that.
    pub fn needs_opset(&self, opset: i64, policy: &Policy) -> Option<(Op, i64)> {
        let op = self.matcher.as_ref()?.writes?;
        let is_unasked = self.needs_request() && !policy.grants_requests;
        (op.since() > opset || is_unasked).then(|| (op, op.since().max(opset)))
    }
}

impl On {
    pub fn includes(&self, op: Op) -> bool {
        match self {
            Self::Ops(ops) => ops.contains(&op),
            Self::Class(class) => op != Op::Unknown && op.class() == *class,
            Self::Listed(ops) => ops.contains(&op),
        }
    }
}
