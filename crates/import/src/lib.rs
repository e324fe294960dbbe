//! Converts other projects' objects into Windlass's, or refuses them with the reason.
//!
//! ```text
//! Kyverno ── patterns, conditions, JMESPath ──▶ CEL trees ─┐
//! built-in policies, Gatekeeper ───────────────────────────┼─▶ objects ─▶ checked as if applied
//! Argo Rollouts, HPA, KEDA, queues ────────────────────────┘
//! ```
//!
//! An input gives all of its objects or none. It has no client, and reads files only for tests.
#![forbid(unsafe_code)]

mod argo;
mod autoscalers;
mod built_in;
mod cel;
mod constraints;
mod gatekeeper;
mod inputs;
mod kinds;
mod kyverno;
mod node;
mod output;
mod queues;
mod sources;

use std::collections::HashSet;

use serde_json::Value;
use windlass_admission::{Exception, Policy};
use windlass_api::{decode::FieldError, json::Lenient};

pub use crate::inputs::{Input, ReadFile};
use crate::{
    inputs::{Inputs, group_of, name_of, namespace_of},
    kyverno::Exceptions,
    node::{Node, Result},
    output::Output,
};

/// What has become of the input at one position.
pub enum Outcome {
    /// It has no objects of its own if it has gone into those of another, as a binding does.
    Converted {
        objects: Vec<Value>,
        notes: Vec<String>,
    },
    Refused(FieldError),
}

/// Returns one outcome for each input.
pub fn convert(all: &[Input], read_file: ReadFile<'_>) -> Vec<Outcome> {
    let inputs = Inputs::new(all);
    let exceptions = Exceptions::new(&inputs);
    let mut names = HashSet::new();

    let mut results = Vec::new();
    for input in all {
        let result = convert_one(input, &inputs, &exceptions, read_file);
        results.push(result.map(|result| check(result?, &mut names)));
    }

    // What only serves others is judged last, once it is known whether anything has used it.
    let outcome = |(position, result): (usize, Option<Result<Output>>)| match result
        .unwrap_or_else(|| settle(position, &inputs, &exceptions))
    {
        Ok(Output { objects, notes }) => Outcome::Converted {
            objects,
            notes: Vec::from_iter(notes),
        },
        Err(refusal) => Outcome::Refused(refusal),
    };
    results.into_iter().enumerate().map(outcome).collect()
}

/// Returns `None` for an input that means nothing by itself.
fn convert_one(
    input: &Input,
    inputs: &Inputs<'_>,
    exceptions: &Exceptions<'_>,
    read_file: ReadFile<'_>,
) -> Option<Result<Output>> {
    let node = Node::root(&input.object);
    let kind = input.object["kind"].text();

    Some(match (group_of(&input.object), kind) {
        ("cli.kyverno.io", "Test") => {
            let convert_policies = |policies: &[Input]| convert_all(policies, read_file);
            kyverno::convert_test(&node, &input.folder, read_file, &convert_policies)
        }
        ("kyverno.io" | "policies.kyverno.io", "PolicyException") => return None,
        ("kyverno.io" | "policies.kyverno.io", _) => kyverno::convert(&node, inputs, exceptions),
        (
            "admissionregistration.k8s.io",
            "ValidatingAdmissionPolicy" | "MutatingAdmissionPolicy",
        ) => built_in::convert(&node, inputs),
        ("constraints.gatekeeper.sh", _) => gatekeeper::convert(&node, inputs),
        ("argoproj.io", "Rollout") => argo::convert(&node, inputs),
        ("autoscaling", "HorizontalPodAutoscaler") => autoscalers::convert_hpa(&node, inputs),
        ("keda.sh", "ScaledObject") => autoscalers::convert_scaled_object(&node, inputs),
        ("scheduling.x-k8s.io", "ElasticQuota") => queues::convert_elastic_quota(&node),
        ("kueue.x-k8s.io", "ClusterQueue") => queues::convert_cluster_queue(&node, inputs),
        ("scheduling.volcano.sh", "Queue") => queues::convert_volcano_queue(&node, inputs),
        _ => return None,
    })
}

/// The objects of all the inputs, or the first refusal.
fn convert_all(all: &[Input], read_file: ReadFile<'_>) -> std::result::Result<Vec<Value>, String> {
    let mut converted = Vec::new();
    for (input, outcome) in all.iter().zip(convert(all, read_file)) {
        match outcome {
            Outcome::Converted { objects, .. } => converted.extend(objects),
            Outcome::Refused(why) => return Err(format!("{:?}: {why}", name_of(&input.object))),
        }
    }
    Ok(converted)
}

fn settle(position: usize, inputs: &Inputs<'_>, exceptions: &Exceptions<'_>) -> Result<Output> {
    let object = &inputs.all[position].object;
    let advice = match object["kind"].text() {
        "PolicyException" => return exceptions.outcome(position),
        _ if inputs.is_used(position) => return Ok(Output::default()),
        "CustomResourceDefinition" => return Ok(Output::default()),
        "ValidatingAdmissionPolicyBinding" | "MutatingAdmissionPolicyBinding" => {
            "converts only with its policy; give that too"
        }
        "LocalQueue" | "ResourceFlavor" => {
            "converts only with a ClusterQueue that uses it; give that too"
        }
        "Cohort" => {
            "is a hierarchy of queues, which Windlass lacks; give its quota to the ClusterQueues"
        }
        "ConstraintTemplate" => "converts only with a constraint; give one too",
        "AnalysisTemplate" | "ClusterAnalysisTemplate" => {
            "converts only with a Rollout that uses it; give that too"
        }
        _ => "is nothing that can be imported, and no other input refers to it; leave it out",
    };
    Err(FieldError::new("kind", advice))
}

/// Refuses what the cluster would, and a name that an earlier input has taken.
fn check(output: Output, names: &mut HashSet<String>) -> Result<Output> {
    for object in &output.objects {
        let kind = object["kind"].text();
        if kind == "PolicyTest" {
            continue;
        }

        let checked = windlass_preview::form::check(object).and_then(|()| match kind {
            "AdmissionPolicy" => Policy::compile(object).map(drop),
            "AdmissionException" => Exception::compile(object).map(drop),
            _ => Ok(()),
        });
        checked.map_err(|error| blame(error, kind))?;

        let name = name_of(object);
        if !names.insert(format!("{kind} {}/{name}", namespace_of(object))) {
            let fix = format!("another input has become the {kind} {name:?}; rename one of them");
            return Err(FieldError::new("metadata.name", fix));
        }
    }
    Ok(output)
}

/// The spec of a rule or a mutation has the fields of the policy that it was made from.
fn blame(error: FieldError, kind: &str) -> FieldError {
    let field = match error.field.split_once("].spec.") {
        Some((_, inner)) => format!("spec.{inner}"),
        None => error.field,
    };
    let message = format!(
        "the {kind} that it would become is not valid: {}",
        error.message
    );
    FieldError::new(field, message)
}
