//! ImageValidatingPolicy, where its validations have the forms that Kyverno's manual gives.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Value, json};
use windlass_api::json::Lenient;

use super::{
    cel_policy::{head, judges_workloads},
    exceptions::{Exceptions, Waivable},
    requirements::{identity, image_patterns, keys},
};
use crate::{
    node::{Node, Result},
    output::{Output, cluster_object},
};

/// It is matched against a validation without its spaces. The groups are the attestation, if there
/// is one, and the attestors.
static VERIFICATION: LazyLock<Regex> = LazyLock::new(|| {
    let images = r"\(?images\.\w+(?:\+images\.\w+)*\)?";
    let call = r"verify(?:ImageSignatures\(\w+|AttestationSignatures\(\w+,attestations\.(\w+)),\[([\w.,]+)\]\)";
    let ending = r"(?:\)\.all\(\w+,\w+>0\)|>0\))";
    Regex::new(&format!(r"^{images}\.(?:map|all)\(\w+,{call}{ending}$"))
        .expect("the pattern is constant")
});

pub(super) fn convert(policy: &Node<'_>, exceptions: &Exceptions<'_>) -> Result<Output> {
    let spec = policy.get("spec");
    spec.only(
        "matchConstraints matchImageReferences attestors attestations validations validationActions failurePolicy \
         evaluation autogen webhookConfiguration validationConfigurations credentials",
    )?;
    let mut output = Output::default();
    output.note("the images of init and ephemeral containers and of volumes are verified too");
    if spec.get("credentials").is_set() {
        output.note("give the registry's credentials in the chart's registries");
    }

    let mut ours = head(policy)?;
    narrow(&spec.get("matchConstraints"), &mut ours)?;
    if !judges_workloads(&spec) {
        ours["workloads"] = "Ignore".into();
    }
    ours["require"] = json!({"signatures": entries(&spec, &mut output)?});

    let name = policy.at("metadata.name").text()?;
    let mut waivers = exceptions.for_policy(policy);
    waivers.apply(Waivable {
        rule: None,
        policy: name,
        address: "require/signatures",
        spec: None,
    });
    exceptions.commit(waivers);

    output
        .objects
        .push(cluster_object("AdmissionPolicy", name, policy.value, ours));
    Ok(output)
}

fn narrow(constraints: &Node<'_>, ours: &mut Value) -> Result<()> {
    constraints.only("resourceRules namespaceSelector objectSelector matchPolicy")?;
    let rules = constraints.get("resourceRules").items()?;
    let is_for_pods = |rule: &Node<'_>| {
        rule.value["resources"].items().contains(&json!("pods"))
            && !rule.get("resourceNames").is_set()
    };
    if !rules.iter().any(is_for_pods) {
        return constraints.refuse(
            "signatures are required of all pods that match, and so of their workloads; match pods",
        );
    }

    for field in ["namespaceSelector", "objectSelector"] {
        if constraints.get(field).is_set() {
            *ours.slot("match").slot(field) = constraints.get(field).value.clone();
        }
    }
    Ok(())
}

fn entries(spec: &Node<'_>, output: &mut Output) -> Result<Vec<Value>> {
    let references = spec.get("matchImageReferences");
    let mut globs = Vec::new();
    for reference in references.items()? {
        reference
            .get("expression")
            .refuse_if_set("the registries must be known beforehand; use glob")?;
        globs.push(reference.get("glob"));
    }
    if globs.is_empty() {
        return references
            .refuse("Windlass calls only the registries that a policy names; list them as globs");
    }
    let images = image_patterns(&globs, output)?;

    let mut entries = Vec::<Value>::new();
    let mut attestations = Vec::new();
    for validation in spec.get("validations").items()? {
        let expression = validation.get("expression");
        let compact: String = expression.text()?.split_whitespace().collect();
        let Some(parts) = VERIFICATION.captures(&compact) else {
            return expression.refuse("only a check that each image has a signature or an attestation is translated; write require.signatures, whose expression reads the predicate");
        };

        let mut any_of = Vec::new();
        for attestor in parts[2].split(',') {
            any_of.extend(signers(&named(
                spec,
                "attestors",
                attestor.trim_start_matches("attestors."),
                &expression,
            )?)?);
        }
        match parts.get(1) {
            Some(name) => attestations.push((
                any_of,
                named(spec, "attestations", name.as_str(), &expression)?,
            )),
            None => entries.push(json!({"images": images, "anyOf": any_of})),
        }
    }

    for (any_of, attestation) in attestations {
        attestation.only("name intoto")?;
        let Some(entry) = entries
            .iter_mut()
            .find(|entry| entry["anyOf"].items() == any_of)
        else {
            return attestation.refuse("Windlass wants a signature beside an attestation; sign the image too, and verify both with the same attestors");
        };
        entry
            .slot("attestations")
            .list()
            .push(json!({"predicateType": attestation.at("intoto.type").text()?}));
    }
    if entries.is_empty() {
        return spec
            .get("validations")
            .refuse("verifies no signature; add verifyImageSignatures");
    }
    Ok(entries)
}

fn named<'n>(spec: &Node<'n>, list: &str, name: &str, user: &Node<'_>) -> Result<Node<'n>> {
    let found = spec
        .get(list)
        .items()?
        .into_iter()
        .find(|item| item.get("name").value == name);
    found.ok_or_else(|| {
        user.fault(format!(
            "names {name:?}, which is not among the {list}; add it"
        ))
    })
}

fn signers(attestor: &Node<'_>) -> Result<Vec<Value>> {
    attestor
        .get("notary")
        .refuse_if_set("only cosign's signatures are verified; sign with cosign")?;
    let cosign = attestor.get("cosign");
    cosign.only("key keyless ctlog")?;

    if cosign.get("key").is_set() {
        cosign.get("key").only("data hashAlgorithm")?;
        return keys(
            &cosign.at("key.data"),
            !cosign.at("ctlog.insecureIgnoreTlog").is_set(),
        );
    }
    cosign.get("keyless").only("identities")?;
    let identities = cosign.at("keyless.identities").items()?;
    identities
        .iter()
        .map(|one| {
            one.only("issuer subject subjectRegExp")
                .and_then(|()| identity(one))
        })
        .collect()
}
