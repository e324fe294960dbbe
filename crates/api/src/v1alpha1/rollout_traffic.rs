//! What a Rollout's status says of its Services and routes.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::RouteKind;
use crate::schema;

/// A revision that a Service selects, or did a short while ago. It keeps its pods.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Routed {
    /// Its ReplicaSet.
    pub replica_set: String,
    /// When it may be scaled down; not set while it is selected.
    #[schemars(schema_with = "schema::time")]
    pub until: Option<Timestamp>,
}

/// What the Rollout writes to. What leaves the spec stays here until it has been let go.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Claims {
    /// The names of Services.
    #[schemars(inner(pattern(schema::SEGMENT)))]
    pub services: Vec<String>,
    /// Routes, each with the two backends whose weights are written.
    pub routes: Vec<RouteClaim>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RouteClaim {
    /// The kind of route.
    pub kind: RouteKind,
    /// The route's name.
    #[schemars(pattern(schema::SEGMENT))]
    pub name: String,
    /// The backend of the stable revision.
    pub stable_service: String,
    /// The backend of the new revision.
    pub canary_service: String,
}

/// Set while the stable revision has no ready pod behind its Service.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Failover {
    /// Since when.
    #[schemars(schema_with = "schema::time")]
    pub since: Timestamp,
    /// The ReplicaSet that serves in its place, if there is one.
    pub replica_set: Option<String>,
}

/// An HPA sees one revision of a routed canary, and so only part of the load. While this is set, the
/// Rollout does not shrink.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct HeldReplicas {
    /// The count that stands in for a lower `spec.replicas`.
    pub replicas: i32,
    /// When the hold ends; not set during the update.
    #[schemars(schema_with = "schema::time")]
    pub until: Option<Timestamp>,
}
