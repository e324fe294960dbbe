//! The writes that a plan is made of.

use windlass_api::v1alpha1::RouteClaim;

use super::observed::{Record, Revision};

/// A plan has them in the order in which they must happen, and one that fails stops the rest.
#[derive(Debug)]
pub enum Action<'a> {
    /// Go on only if no pod of these revisions still runs, terminating ones included.
    AwaitGone(Vec<&'a Revision>),
    Create {
        replicas: i64,
        number: i64,
    },
    Update {
        revision: &'a Revision,
        replicas: i64,
        number: i64,
    },
    Record {
        revision: &'a Revision,
        record: Box<Record>,
    },
    Delete(&'a Revision),
    /// Writes the Rollout's own `spec.replicas`.
    Rescale(i32),
    /// Points a Service at one revision.
    Select {
        service: String,
        revision: &'a Revision,
    },
    /// Makes a Service select every revision.
    Widen {
        service: String,
    },
    /// Gives a route's canary Service this percentage.
    Weigh {
        route: RouteClaim,
        percent: i64,
    },
}
