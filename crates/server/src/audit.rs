//! The audit log: one line for each decision that changes or refuses something.
//!
//! It names objects, rules and counts, and never holds a value from a user's object.

/// This target is logged at every `--log-level`.
pub(crate) const TARGET: &str = "windlass::audit";

#[derive(Default)]
pub struct Entry<'a> {
    /// One CamelCase word.
    pub decision: &'a str,
    /// A kind, or a resource.
    pub kind: &'a str,
    /// `namespace/name`, or a name.
    pub object: &'a str,
    /// Who asked, if anybody did.
    pub user: Option<&'a str>,
    pub detail: &'a str,
}

pub fn log(entry: Entry<'_>) {
    let Entry {
        decision,
        kind,
        object,
        user,
        detail,
    } = entry;
    tracing::info!(target: TARGET, decision, kind, object, user, detail, "audit");
}
