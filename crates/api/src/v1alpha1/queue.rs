use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::number;
use crate::{
    condition::Conditions, decode::FieldError, duration, matching::Match, quantity::Quantity,
    schema, selector::LabelSelector,
};

const MAX_QUOTAS: usize = 32;
const MAX_WEIGHT: i32 = 1000;

/// Whose pods these are, and what they may use.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "windlass.dev", version = "v1alpha1", kind = "Queue")]
#[kube(status = "QueueStatus", shortname = "wq", category = "windlass")]
#[kube(doc = "A team's share of the cluster. Creating or deleting it evicts nothing by itself.")]
#[serde(rename_all = "camelCase")]
pub struct QueueSpec {
    #[serde(default)]
    pub r#match: QueueMatch,
    /// Its part of what is lent, beside the other Queues' weights.
    #[serde(default = "number::<1>")]
    #[schemars(range(min = 1, max = MAX_WEIGHT))]
    pub weight: i32,
    /// No pod of this Queue is reclaimed before it has run for this long.
    #[serde(default = "ten_minutes")]
    #[schemars(schema_with = "schema::duration")]
    pub min_runtime: String,
    #[serde(default)]
    pub reclaim: Reclaim,
    /// A resource that is not named is unlimited.
    #[serde(default)]
    #[schemars(length(max = MAX_QUOTAS))]
    pub quotas: Vec<QueueQuota>,
}

fn ten_minutes() -> String {
    "10m".to_owned()
}

/// The namespaces. All parts that are given must hold, and of several Queues the first by name wins.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct QueueMatch {
    /// Namespace names, or globs with `*` and `?`. If it is left out, any name will do.
    #[schemars(
        length(min = 1, max = 1024),
        inner(length(max = 63), regex(pattern = r"^[a-z0-9*?-]+$"))
    )]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespaces: Option<Vec<String>>,
    /// Namespace names or globs to leave out.
    #[schemars(
        length(max = 1024),
        inner(length(max = 63), regex(pattern = r"^[a-z0-9*?-]+$"))
    )]
    pub exclude_namespaces: Vec<String>,
    /// Tested against the namespace's labels.
    pub namespace_selector: LabelSelector,
}

impl From<QueueMatch> for Match {
    fn from(written: QueueMatch) -> Self {
        Self {
            namespaces: written.namespaces.unwrap_or_default(),
            exclude_namespaces: written.exclude_namespaces,
            namespace_selector: written.namespace_selector,
            ..Self::default()
        }
    }
}

/// How far its pods evict borrowers: up to what is guaranteed, up to an equal weighted share of the
/// rest too, or not at all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Reclaim {
    #[default]
    Guarantee,
    FairShare,
    Never,
}

/// One resource or device class, on some of the nodes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.resource) != has(self.deviceClass)", "message": "give either resource or deviceClass"},
    {"rule": "has(self.guaranteed) || has(self.limit)", "message": "give guaranteed, limit or both"},
]))]
pub struct QueueQuota {
    /// A resource that pods request, such as `cpu` or `nvidia.com/gpu`.
    #[schemars(
        length(max = 317),
        regex(
            pattern = r"^(cpu|memory|pods|ephemeral-storage|hugepages-[0-9A-Za-z]+|[a-z0-9.-]+/[A-Za-z0-9_.-]+)$"
        )
    )]
    pub resource: Option<String>,
    /// A DeviceClass that claims name.
    #[schemars(length(min = 1, max = 253))]
    pub device_class: Option<String>,
    /// Only nodes with these labels count.
    #[schemars(extend("maxProperties" = 16))]
    pub node_selector: BTreeMap<String, String>,
    /// What it can always get: a quantity, or a percentage of what those nodes have.
    #[schemars(schema_with = "schema::quantity_or_percent")]
    pub guaranteed: Option<Value>,
    /// The most that it may use, in the same form.
    #[schemars(schema_with = "schema::quantity_or_percent")]
    pub limit: Option<Value>,
}

/// A quota's `guaranteed` or `limit`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Portion {
    Fixed(Quantity),
    Percent(Quantity),
}

impl Portion {
    pub fn of(written: &Value) -> Option<Self> {
        let is_valid = |amount: &Quantity| *amount >= Quantity::ZERO;
        let Some(percent) = written.as_str().and_then(|text| text.strip_suffix('%')) else {
            return Quantity::from_json(written)
                .filter(is_valid)
                .map(Self::Fixed);
        };

        let percent = percent.parse().ok().filter(is_valid)?;
        (percent <= Quantity::from_units(100)).then_some(Self::Percent(percent))
    }
}

impl QueueSpec {
    /// Finds what the definition's schema cannot refuse, and what has got round it. The error's field
    /// lies within the spec.
    pub fn validate(&self) -> Result<(), FieldError> {
        if self.r#match.namespaces.as_ref().is_some_and(Vec::is_empty) {
            let advice = "name a namespace, or leave the list out to match every name";
            return Err(FieldError::new("match.namespaces", advice));
        }
        if !(1..=MAX_WEIGHT).contains(&self.weight) {
            return Err(FieldError::new("weight", format!("use 1 to {MAX_WEIGHT}")));
        }
        duration::parse(&self.min_runtime)
            .map_err(|advice| FieldError::new("minRuntime", advice))?;
        if self.quotas.len() > MAX_QUOTAS {
            return Err(FieldError::new(
                "quotas",
                format!("give at most {MAX_QUOTAS}"),
            ));
        }

        for (position, quota) in self.quotas.iter().enumerate() {
            let field = format!("quotas[{position}]");
            quota.validate(&field)?;

            let mut earlier = self.quotas[..position].iter();
            if earlier.any(|other| other.name() == quota.name()) {
                let advice = format!("{} has a quota already; merge the two", quota.name());
                return Err(FieldError::new(field, advice));
            }
        }
        Ok(())
    }
}

impl QueueQuota {
    /// Such as `nvidia.com/gpu on gpu=h100`.
    pub fn name(&self) -> String {
        let measured = self.resource.as_ref().or(self.device_class.as_ref());
        let measured = measured.cloned().unwrap_or_default();
        if self.node_selector.is_empty() {
            return measured;
        }

        let labels = self
            .node_selector
            .iter()
            .map(|(key, value)| format!("{key}={value}"));
        format!("{measured} on {}", Vec::from_iter(labels).join(","))
    }

    fn validate(&self, field: &str) -> Result<(), FieldError> {
        if self.resource.is_some() == self.device_class.is_some() {
            return Err(FieldError::new(
                field,
                "give either resource or deviceClass",
            ));
        }

        // These are a ResourceQuota's spellings, which no pod requests.
        for prefix in ["requests.", "limits.", "count/"] {
            if let Some(plain) = self
                .resource
                .as_ref()
                .and_then(|name| name.strip_prefix(prefix))
            {
                let advice = format!("name the resource as pods do, such as {plain:?}");
                return Err(FieldError::new(format!("{field}.resource"), advice));
            }
        }

        let is_in_label = |c: char| c.is_ascii_alphanumeric() || "-_./".contains(c);
        for (key, value) in &self.node_selector {
            if key.is_empty() || !key.chars().chain(value.chars()).all(is_in_label) {
                let advice = format!("no node can have the label {key:?}: {value:?}; correct it");
                return Err(FieldError::new(format!("{field}.nodeSelector"), advice));
            }
        }

        let read = |name: &str, written: &Option<Value>| {
            let advice = "use a quantity such as 8 or 64Gi, or a percentage from 0% to 100%";
            let portion = |written| {
                Portion::of(written)
                    .ok_or_else(|| FieldError::new(format!("{field}.{name}"), advice))
            };
            written.as_ref().map(portion).transpose()
        };
        match (
            read("guaranteed", &self.guaranteed)?,
            read("limit", &self.limit)?,
        ) {
            (Some(Portion::Fixed(guaranteed)), Some(Portion::Fixed(limit)))
            | (Some(Portion::Percent(guaranteed)), Some(Portion::Percent(limit)))
                if guaranteed > limit =>
            {
                Err(FieldError::new(
                    format!("{field}.guaranteed"),
                    "is above the limit; lower it",
                ))
            }
            _ => Ok(()),
        }
    }
}

/// What the Queue has and uses now.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct QueueStatus {
    /// The generation of the spec that this describes.
    pub observed_generation: i64,
    /// What each quota guarantees, for `kubectl get`.
    pub guaranteed: String,
    /// What is used of each quota, for `kubectl get`.
    pub used: String,
    /// What is used beyond each guarantee, for `kubectl get`.
    pub borrowed: String,
    /// How many of its pods wait for our scheduler.
    pub waiting: i64,
    pub quotas: Vec<QuotaStatus>,
    /// `Ready`, and `ScaledDown` while the guarantees add up to more than the cluster has.
    pub conditions: Conditions,
}

/// One quota. The amounts are quantities.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct QuotaStatus {
    /// The resource or the class, with the nodes' labels.
    pub name: String,
    /// What those nodes have.
    pub capacity: String,
    /// What is guaranteed, after scaling.
    pub guaranteed: String,
    /// It is absent if there is none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<String>,
    /// What its pods use, whichever scheduler has placed them.
    pub used: String,
    /// The part of that beyond the guarantee.
    pub borrowed: String,
}
