//! Kyverno's policies, exceptions and tests.

mod amounts;
mod anchor;
mod cel_policy;
mod classic;
mod conditions;
mod exceptions;
mod foreach;
mod generate;
mod image_policy;
mod mutate;
mod namespaces;
mod pattern;
mod references;
mod requirements;
mod rule;
mod scalar;
mod selection;
mod test_file;
mod validate;
mod values;

pub(crate) use self::{exceptions::Exceptions, test_file::convert as convert_test};
use crate::{
    inputs::Inputs,
    node::{Node, Result},
    output::Output,
};

pub(crate) fn convert(
    policy: &Node<'_>,
    inputs: &Inputs<'_>,
    exceptions: &Exceptions<'_>,
) -> Result<Output> {
    let kind = policy.get("kind");
    match kind.text()?.trim_start_matches("Namespaced") {
        "ClusterPolicy" | "Policy" => classic::convert(policy, &inputs.kinds, exceptions),
        "ValidatingPolicy" => cel_policy::validating(policy, exceptions),
        "MutatingPolicy" => cel_policy::mutating(policy, exceptions),
        "ImageValidatingPolicy" => image_policy::convert(policy, exceptions),
        "GeneratingPolicy" => kind.refuse("objects that CEL computes cannot be templates; for namespaces, write a NamespaceTemplate"),
        _ => kind.refuse("Windlass has nothing that does this; for cleaning up, use a CronJob or a Job's time to live"),
    }
}
