//! Checks that the webhook can reach the registries in which policies look for signatures.
//!
//! This machine may have other routes and credentials, so the webhook is made to ask: it gets a
//! dry-run pod with a tag that does not exist, and its denial says how the registry answered.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use windlass_admission::Policy;
use windlass_api::{image::Image, json::Lenient, pod::containers, resources, v1alpha1::Mode};
use windlass_client::{ApiResult, rest::Url, watch::LIVE_PODS};
use windlass_signature::Failure;

use super::{Doctor, Finding, Grade};

const RULE: &str = "require/signatures";
const FIX: &str = "check the chart's registries and networkPolicies; see docs/signatures.md";

/// Where a pod would be judged by a policy, and a repository that the policy covers.
struct Probe {
    namespace: String,
    labels: Value,
    repository: String,
    /// A registry may refuse a repository that we made up, although it works.
    is_in_use: bool,
}

impl Doctor<'_> {
    /// Returns `None` if no policy requires signatures.
    pub(super) async fn registries(&self) -> ApiResult<Option<Finding>> {
        let stored = self.list(Url::all(resources::ADMISSION_POLICIES)).await?;
        let mut policies = Vec::from_iter(stored.iter().flat_map(Policy::salvage));
        policies.retain(|policy| !policy.signatures.is_empty());
        if policies.is_empty() {
            return Ok(None);
        }

        let mut skipped: BTreeSet<String> = samples_of(&policies)
            .iter()
            .filter_map(|image| Some(image.split_once('/')?.0.to_owned()))
            .collect();

        // A policy in Audit tells its callers nothing.
        policies.retain(|policy| policy.spec.mode != Mode::Audit);
        let probes = self.probes(&policies).await?;
        skipped.retain(|host| !probes.contains_key(host));

        let mut findings = Vec::new();
        for (host, probe) in &probes {
            findings.extend(self.probe(host, probe).await);
        }
        for host in skipped {
            findings.push(Finding::warning(
                format!(
                    "{host} is not checked, since no policy in Enforce or Warn covers a plain pod"
                ),
                "for a policy in Audit, read status.audit.notAudited",
            ));
        }
        let hosts = Vec::from_iter(probes.into_keys()).join(", ");
        let well = Finding::ok(format!("the webhook reaches {hosts}"));
        Ok(Some(Finding::worst(findings).unwrap_or(well)))
    }

    /// Returns one probe for each host. It prefers a repository that a running pod uses.
    async fn probes(&self, policies: &[Policy]) -> ApiResult<BTreeMap<String, Probe>> {
        let mut namespaces = BTreeMap::new();
        for namespace in self.list(Url::all(resources::NAMESPACES)).await? {
            let metadata = &namespace["metadata"];
            namespaces.insert(
                metadata["name"].text().to_owned(),
                metadata["labels"].clone(),
            );
        }
        let covers = |policy: &Policy, namespace: &str, labels: &Value| {
            let scope = &policy.spec.r#match;
            let namespace_labels = namespaces.get(namespace).unwrap_or(&Value::Null);
            scope.covers_namespace(namespace, namespace_labels)
                && scope.object_selector.matches(labels)
        };

        let mut probes = BTreeMap::new();
        let mut consider = |namespace: &str, labels: &Value, image: &str, is_in_use: bool| {
            let covering = policies
                .iter()
                .filter(|policy| covers(policy, namespace, labels));
            let mut requirements = covering.flat_map(|policy| &policy.signatures);
            let Some(reference) = requirements.find_map(|entry| entry.cover(image)?.ok()) else {
                return;
            };
            probes.entry(reference.host).or_insert_with(|| Probe {
                namespace: namespace.to_owned(),
                labels: labels.clone(),
                repository: Image::parse(image).name,
                is_in_use,
            });
        };

        // Only a pod that has been pinned shows that its namespace is not exempt.
        let visit = |pod: Value| {
            let metadata = &pod["metadata"];
            let images = containers(&pod["spec"]).map(|container| container.image());
            for image in images.filter(|image| image.contains('@')) {
                consider(
                    metadata["namespace"].text(),
                    &metadata["labels"],
                    image,
                    true,
                );
            }
        };
        let pods = Url::all(resources::PODS).query("fieldSelector", LIVE_PODS);
        pods.list(&self.session.client, visit).await?;

        let is_system = |name: &str| name.starts_with("kube-") || name == "windlass-system";
        let others = namespaces.keys().filter(|name| !is_system(name));
        let samples = samples_of(policies);
        for namespace in std::iter::once(&self.session.namespace).chain(others) {
            for image in &samples {
                consider(namespace, &Value::Null, image, false);
            }
        }
        Ok(probes)
    }

    /// Returns `None` if the registry has answered the webhook.
    async fn probe(&self, host: &str, probe: &Probe) -> Option<Finding> {
        let tag = format!(
            "windlass-doctor-{}",
            jiff::Timestamp::now().as_millisecond()
        );
        let pod = restricted_pod(&format!("{}:{tag}", probe.repository), &probe.labels);
        let url = Url::within(resources::PODS, &probe.namespace);

        let said = match url
            .dry_run(&self.session.client, http::Method::POST, &pod)
            .await
        {
            Ok(admitted) => admitted.warnings.join("\n"),
            Err(error) => error.to_string(),
        };
        let Some(line) = said
            .lines()
            .find(|line| line.contains(&tag) && line.contains(RULE))
        else {
            return Some(Finding::warning(
                format!("{host} is not checked, since no policy judged the pod's image: {said}"),
                "pass -n with a namespace that admits a plain pod",
            ));
        };

        let (_, why) = line.split_once(&format!("{}: ", Failure::UNAVAILABLE))?;
        let grade = if probe.is_in_use {
            Grade::Failed
        } else {
            Grade::Warning
        };
        Some(Finding::new(grade, why, FIX))
    }
}

fn samples_of(policies: &[Policy]) -> Vec<String> {
    let requirements = policies.iter().flat_map(|policy| &policy.signatures);
    requirements
        .flat_map(|entry| entry.sample_images())
        .collect()
}

/// Pod Security admission comes before the validating webhooks, so the pod must pass it.
fn restricted_pod(image: &str, labels: &Value) -> Value {
    let security = json!({
        "runAsNonRoot": true,
        "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    });
    json!({
        "metadata": {"generateName": "doctor-", "labels": labels},
        "spec": {"containers": [{"name": "doctor", "image": image, "securityContext": security}]},
    })
}
