//! The rules that become a `require`: Pod Security, and signed images.

use serde_json::{Value, json};
use windlass_api::{image::is_host, json::Lenient};

use super::values::{Scope, Shape, Term};
use crate::{
    cel::{self, Cel},
    constraints::source,
    node::{Node, Result},
    output::{Output, put},
};

/// Where a control's fields lie. Kyverno excludes those of containers only by their images.
#[derive(PartialEq)]
enum Level {
    Pod,
    Container,
    Both,
}

/// Kyverno's name, ours, and the level. The last four belong to `restricted`.
const CONTROLS: [(&str, &str, Level); 16] = [
    ("HostProcess", "windowsHostProcess", Level::Both),
    ("Host Namespaces", "hostNamespaces", Level::Pod),
    ("Privileged Containers", "privileged", Level::Container),
    ("Capabilities", "capabilities", Level::Container),
    ("HostPath Volumes", "hostPathVolumes", Level::Pod),
    ("Host Ports", "hostPorts", Level::Container),
    (
        "Host Probes",
        "hostProbesAndHostLifecycle",
        Level::Container,
    ),
    ("AppArmor", "appArmorProfile", Level::Pod),
    ("SELinux", "seLinuxOptions", Level::Both),
    ("/proc Mount Type", "procMount", Level::Container),
    ("Seccomp", "seccompProfile", Level::Both),
    ("Sysctls", "sysctls", Level::Pod),
    ("Volume Types", "restrictedVolumes", Level::Pod),
    (
        "Privilege Escalation",
        "allowPrivilegeEscalation",
        Level::Container,
    ),
    ("Running as Non-root", "runAsNonRoot", Level::Both),
    ("Running as Non-root user", "runAsUser", Level::Both),
];
const BASELINE_CONTROLS: usize = 12;

pub(super) fn pod_security(written: &Node<'_>) -> Result<Value> {
    written.only("level version exclude")?;
    let mut security = written.copy("level version");
    let exclusions = written.get("exclude").items()?;
    if exclusions.is_empty() {
        return Ok(security);
    }
    if written
        .get("version")
        .optional_text()?
        .is_some_and(|version| version != "latest")
    {
        return written
            .get("version")
            .refuse("with exclusions, only latest is translated; write an AdmissionException");
    }

    let partly = "only a whole control can be left out; exclude it for the pod and for the images ['*'], \
        or write an AdmissionException with images";
    let count = if security["level"] == "restricted" {
        CONTROLS.len()
    } else {
        BASELINE_CONTROLS
    };
    let mut controls = Vec::from_iter(CONTROLS[..count].iter().map(|(_, ours, _)| *ours));

    for exclusion in &exclusions {
        exclusion.only("controlName images")?;
        let name = exclusion.get("controlName").text()?;
        let Some((_, ours, level)) = CONTROLS.iter().find(|(theirs, ..)| *theirs == name) else {
            return exclusion
                .get("controlName")
                .refuse("is no control of the Pod Security Standards; correct it");
        };

        let has_one = |images: Value| {
            let is_it = |other: &Node<'_>| {
                other.get("controlName").value == name && *other.get("images").value == images
            };
            exclusions.iter().any(is_it)
        };
        let is_whole = (*level == Level::Container || has_one(Value::Null))
            && (*level == Level::Pod || has_one(json!(["*"])));
        if !is_whole {
            return exclusion.refuse(partly);
        }
        controls.retain(|control| control != ours);
    }

    if controls.is_empty() {
        return written
            .get("exclude")
            .refuse("leaves no control; remove the rule");
    }
    security["controls"] = json!(controls);
    Ok(security)
}

/// Returns the entries of `require.signatures` for one entry of `verifyImages`.
pub(super) fn signatures<'a>(
    written: &Node<'_>,
    scope: &Scope<'a>,
    output: &mut Output,
) -> Result<Vec<Value>> {
    if written
        .get("type")
        .optional_text()?
        .is_some_and(|kind| !["Cosign", "SigstoreBundle"].contains(&kind))
    {
        return written
            .get("type")
            .refuse("only cosign's signatures are verified; sign with cosign");
    }
    written
        .get("repository")
        .refuse_if_set("signatures are looked for only beside the image; copy them there")?;
    written.only(
        "type image imageReferences skipImageReferences key attestors attestations mutateDigest verifyDigest \
         required useCache cosignOCI11 failureAction imageRegistryCredentials",
    )?;
    if written.get("imageRegistryCredentials").is_set() {
        output.note("give the registry's credentials in the chart's registries");
    }
    if *written.get("mutateDigest").value == false {
        output.note("in Enforce, pods get their images' digests, although mutateDigest was false");
    }

    let mut patterns = written.get("imageReferences").items()?;
    patterns.extend(Some(written.get("image")).filter(Node::is_set));
    let mut base = json!({"images": image_patterns(&patterns, output)?});
    put(
        &mut base,
        "excludeImages",
        image_patterns(&written.get("skipImageReferences").items()?, output)?,
    );

    let mut groups = signer_groups(&written.get("attestors"), output)?;
    if written.get("key").is_set() {
        groups.push(keys(&written.get("key"), true)?);
    }
    let with = |signers: &Vec<Value>| {
        let mut entry = base.clone();
        entry["anyOf"] = json!(signers);
        entry
    };
    let mut entries = Vec::from_iter(groups.iter().map(with));

    for attestation in written.get("attestations").items()? {
        attestation.only("type predicateType attestors conditions name")?;
        let wanted = attestation_of(&attestation, scope, output)?;

        let mut attesting = signer_groups(&attestation.get("attestors"), output)?;
        if attesting.is_empty() {
            attesting.clone_from(&groups);
        }
        for signers in &attesting {
            let Some(position) = groups.iter().position(|group| group == signers) else {
                return attestation.refuse(
                    "Windlass wants a signature beside an attestation; sign the image too, and list the same attestors for both",
                );
            };
            entries[position]
                .slot("attestations")
                .list()
                .push(wanted.clone());
        }
    }

    if entries.is_empty() {
        return written.refuse("names no attestor; to require digests, use require.images.digest");
    }
    Ok(entries)
}

fn attestation_of<'a>(written: &Node<'_>, scope: &Scope<'a>, output: &mut Output) -> Result<Value> {
    let predicate_type = match written.get("type").optional_text()? {
        Some(stated) => stated,
        None => written.get("predicateType").text()?,
    };
    let mut wanted = json!({"predicateType": predicate_type});

    let mut scope = scope.clone();
    scope.fallback = Some(Term::new(cel::name("predicate"), Shape::Any));
    let conditions = written.get("conditions").items()?;
    let each = conditions
        .iter()
        .map(|group| super::conditions::translate(group, &scope));
    let expression: Cel = cel::all(each.collect::<Result<Vec<_>>>()?);

    if !expression.is(true) {
        wanted["expression"] = source(&expression, written)?.into();
        output.note("of several attestations of one type, one that meets the conditions is enough");
    }
    Ok(wanted)
}

/// Kyverno matches a pattern against the image with its tag, and we against the image without.
pub(super) fn image_patterns(patterns: &[Node<'_>], output: &mut Output) -> Result<Vec<String>> {
    let mut translated = Vec::new();
    for node in patterns {
        let written = node.text()?;
        let (host, path) = written.split_once('/').unwrap_or((written, ""));
        if !is_host(host) || host.contains(['*', '?']) {
            return node.refuse(
                "Windlass calls only the registries that a policy names; list each host in full",
            );
        }

        let path = path
            .strip_suffix(":*")
            .or(path.strip_suffix("@*"))
            .unwrap_or(path);
        if path.contains([':', '@']) {
            return node
                .refuse("a pod can avoid a tag by naming a digest; cover the whole repository");
        }
        if !written.ends_with('*') {
            output.note(format!(
                "{written} now covers that repository's images with any tag"
            ));
        }
        translated.push(format!("{host}/{path}"));
    }
    Ok(translated)
}

/// An image needs one signer of each group.
fn signer_groups(attestors: &Node<'_>, output: &mut Output) -> Result<Vec<Vec<Value>>> {
    let mut groups = Vec::new();
    for set in attestors.items()? {
        set.only("count entries")?;
        let mut each = Vec::new();
        for entry in set.get("entries").items()? {
            entry.get("certificates").refuse_if_set(
                "only keys and keyless identities are verified; give the certificate's public key",
            )?;
            entry.only("keys keyless signatureAlgorithm")?;
            each.extend(signers(&entry, output)?);
        }

        match usize::try_from(set.get("count").count_or(0)?).unwrap_or_default() {
            1 => groups.push(each),
            count if count == 0 || count == each.len() => {
                groups.extend(each.into_iter().map(|signer| vec![signer]))
            }
            _ => {
                return set.get("count").refuse(
                    "only one or all of the signers can be required; write an entry for each",
                );
            }
        }
    }
    Ok(groups)
}

fn signers(entry: &Node<'_>, output: &mut Output) -> Result<Vec<Value>> {
    let keyless = entry.get("keyless");
    let written = if keyless.is_set() {
        keyless.clone()
    } else {
        entry.get("keys")
    };
    let ignores_log = written.at("rekor.ignoreTlog").is_set();
    let has_own_log = written
        .at("rekor.url")
        .optional_text()?
        .is_some_and(|url| !url.contains("//rekor.sigstore.dev"));
    if (has_own_log && !ignores_log) || written.get("roots").is_set() {
        output.note("put your Sigstore's authorities and logs into the chart's trustedRoot");
    }

    if !keyless.is_set() {
        written.only("publicKeys rekor ctlog signatureAlgorithm")?;
        return keys(&written.get("publicKeys"), !ignores_log);
    }
    written.only("issuer subject subjectRegExp rekor ctlog roots")?;
    Ok(vec![identity(&written)?])
}

pub(super) fn keys(written: &Node<'_>, requires_log: bool) -> Result<Vec<Value>> {
    const END: &str = "-----END PUBLIC KEY-----";
    let text = written.text()?.trim();
    if !text.ends_with(END) {
        return written
            .refuse("a key in a Secret, a KMS or a variable is not read; paste the public key");
    }

    let key = |pem: &str| json!({"key": {"pem": format!("{}\n", pem.trim()), "requireLog": requires_log}});
    Ok(text.split_inclusive(END).map(key).collect())
}

/// Kyverno's `subject` may have wildcards, and its regular expression may match any part.
pub(super) fn identity(written: &Node<'_>) -> Result<Value> {
    let issuer = written.get("issuer");
    if issuer
        .optional_text()?
        .is_none_or(|text| text.contains(['*', '?', '{']))
    {
        return issuer.refuse("the issuer must be given in full; write one entry for each");
    }
    let mut keyless = json!({"issuer": issuer.value});

    match (
        written.get("subject").optional_text()?,
        written.get("subjectRegExp").optional_text()?,
    ) {
        (Some(subject), None) if subject.contains("{{") => {
            return written
                .get("subject")
                .refuse("a subject cannot have variables; write it in full");
        }
        (Some(subject), None) if subject.contains(['*', '?']) => {
            keyless["subjectPattern"] = regex::escape(subject)
                .replace(r"\*", ".*")
                .replace(r"\?", ".")
                .into();
        }
        (Some(subject), None) => keyless["subject"] = subject.into(),
        (None, Some(pattern)) => keyless["subjectPattern"] = format!(".*(?:{pattern}).*").into(),
        _ => return written.refuse("give either subject or subjectRegExp"),
    }
    Ok(json!({"keyless": keyless}))
}
