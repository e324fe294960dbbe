//! Whether an object is well formed.

mod bounds;
mod built_in;
pub mod fields;

use std::{collections::BTreeMap, sync::LazyLock};

use k8s_openapi::api::core::v1::{Container, Volume};
use kube::core::ObjectMeta;
use serde_json::Value;
use windlass_api::{
    API_VERSION, GROUP, crds,
    decode::{FieldError, known_fields, suggest, typed},
    json::{Lenient, split_api_version},
    v1alpha1::{NamespaceTemplateSpec, NodePoolSpec, PodApprovalSpec, QueueSpec},
};

use self::fields::refuse_unknown;
use crate::kinds::OUR_DEFINITIONS;

/// The groups in which a misspelt kind would otherwise pass for one that makes no pod.
const BUILT_IN: [(&str, &[&str]); 3] = [
    (
        "v1",
        &[
            "Pod",
            "Binding",
            "ConfigMap",
            "Endpoints",
            "Event",
            "LimitRange",
            "Namespace",
            "Node",
            "PersistentVolume",
            "PersistentVolumeClaim",
            "PodTemplate",
            "ReplicationController",
            "ResourceQuota",
            "Secret",
            "Service",
            "ServiceAccount",
        ],
    ),
    (
        "apps/v1",
        &[
            "ControllerRevision",
            "DaemonSet",
            "Deployment",
            "ReplicaSet",
            "StatefulSet",
        ],
    ),
    ("batch/v1", &["CronJob", "Job"]),
];

static SCHEMAS: LazyLock<BTreeMap<&str, Value>> = LazyLock::new(|| {
    OUR_DEFINITIONS
        .iter()
        .map(|crd| (crd["spec"]["names"]["kind"].text(), crds::schema_of(crd)))
        .collect()
});

pub fn is_ours(object: &Value) -> bool {
    split_api_version(object["apiVersion"].text()).0 == GROUP
}

/// Refuses what the API server could not decode, and typos in our own kinds.
pub fn check(object: &Value) -> Result<(), FieldError> {
    let metadata = &object["metadata"];
    typed::<Option<ObjectMeta>>(metadata).map_err(|error| error.under("metadata"))?;
    if metadata["name"].text().is_empty() && metadata["generateName"].text().is_empty() {
        return Err(FieldError::new(
            "metadata.name",
            "is missing; give the object a name",
        ));
    }

    let api_version = object["apiVersion"].text();
    let (group, _) = split_api_version(api_version);
    if group == GROUP {
        return check_ours(object);
    }
    if group.starts_with("windlass") || strsim::damerau_levenshtein(group, GROUP) <= 2 {
        return Err(wrong_api_version(API_VERSION));
    }

    // A group without a dot is Kubernetes' own, or a typo.
    if !group.contains('.') {
        check_built_in(api_version, object["kind"].text())?;
    }
    Ok(())
}

fn wrong_api_version(right: &str) -> FieldError {
    FieldError::new("apiVersion", format!("use {right}"))
}

fn unknown_kind(advice: &str) -> FieldError {
    FieldError::new("kind", format!("unknown kind; {advice}"))
}

fn check_built_in(api_version: &str, kind: &str) -> Result<(), FieldError> {
    if let Some((right, _)) = BUILT_IN.iter().find(|(_, kinds)| kinds.contains(&kind)) {
        if *right != api_version {
            return Err(wrong_api_version(right));
        }
    } else if let Some((_, kinds)) = BUILT_IN.iter().find(|(known, _)| *known == api_version) {
        return Err(unknown_kind(&suggest(kind, kinds.iter().copied())));
    }
    Ok(())
}

fn check_ours(object: &Value) -> Result<(), FieldError> {
    if object["apiVersion"] != API_VERSION {
        return Err(wrong_api_version(API_VERSION));
    }
    let kind = object["kind"].text();
    let Some(schema) = SCHEMAS.get(kind) else {
        return Err(unknown_kind(&suggest(kind, SCHEMAS.keys().copied())));
    };

    known_fields(object, schema)?;
    refuse_unknown::<ObjectMeta>(&object["metadata"], "metadata")?;
    check_spec(kind, &object["spec"], &schema["properties"]["spec"])
        .map_err(|error| error.under("spec"))
}

fn check_spec(kind: &str, spec: &Value, schema: &Value) -> Result<(), FieldError> {
    match kind {
        "NamespaceTemplate" => {
            typed::<NamespaceTemplateSpec>(spec)?;
        }
        "NodePool" => {
            typed::<NodePoolSpec>(spec)?;
        }
        "PodApproval" => {
            typed::<PodApprovalSpec>(spec)?;
        }
        "Queue" => typed::<QueueSpec>(spec)?.validate()?,
        "SidecarTemplate" => {
            refuse_unknown::<Vec<Container>>(&spec["containers"], "containers")?;
            refuse_unknown::<Vec<Container>>(&spec["initContainers"], "initContainers")?;
            refuse_unknown::<Vec<Volume>>(&spec["volumes"], "volumes")?;
        }
        // The admission engine decodes the other kinds.
        _ => {}
    }
    bounds::check(spec, schema)
}
