//! `doctor`: whether Windlass is installed and works, and how to fix what does not.

mod leftovers;

use base64::{Engine, engine::general_purpose::STANDARD};
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;
use serde_json::{Value, json};
use windlass_admission::Catalog;
use windlass_api::{
    API_VERSION, crds, image::Image, json::Lenient, manifest, selector::LabelSelector,
    version::KubeVersion,
};
use windlass_placement::Config;
use windlass_service::{
    client::{describe, refusal},
    rest::Url,
};
use x509_parser::pem::Pem;

use crate::{
    definitions::{self, Feature, is_established},
    session::{Session, words},
    state::live::ours,
    terminal::{BAD, DOUBTFUL, FAINT, GOOD, Output, PLAIN},
};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const REGISTRATIONS: &str = "admissionregistration.k8s.io/v1";

#[derive(clap::Args)]
#[command(after_help = "Examples:
  # The dry-run pod goes to the namespace shop
  kubectl windlass doctor -n shop")]
pub struct Args {
    #[command(flatten)]
    output: Output,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
enum Grade {
    Ok,
    Warning,
    Failed,
}

#[derive(Serialize)]
struct Check {
    name: String,
    result: Grade,
    message: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    fix: String,
}

/// A grade, a message and a fix.
type Finding = (Grade, String, String);

fn fine(message: impl Into<String>) -> Finding {
    (Grade::Ok, message.into(), String::new())
}

fn failed(message: impl Into<String>, fix: impl Into<String>) -> Finding {
    (Grade::Failed, message.into(), fix.into())
}

/// The first of the gravest.
fn worst(findings: Vec<Finding>) -> Option<Finding> {
    findings.into_iter().rev().max_by_key(|own| own.0 as u8)
}

struct Doctor<'a> {
    session: &'a Session,
    checks: Vec<Check>,
}

/// Returns whether no check failed.
pub async fn run(args: &Args, session: &Session) -> anyhow::Result<bool> {
    let mut doctor = Doctor {
        session,
        checks: Vec::new(),
    };
    doctor.note(
        "kubernetes",
        Ok(kubernetes(
            &Url::raw("/version")
                .require(&session.client)
                .await
                .map_err(words)?,
        )),
    );
    doctor.note("definitions", doctor.definitions().await);
    doctor.note(
        "gangs",
        doctor.shared_definitions(Feature::Gangs, "gangs").await,
    );
    doctor.note(
        "reports",
        doctor.shared_definitions(Feature::Reports, "reports").await,
    );
    let deployments = doctor
        .list(ours(Url::new("apps/v1", "deployments", "")))
        .await;
    let is_controller = |deployment: &Value| {
        deployment["metadata"]["labels"]["app.kubernetes.io/component"] == "controller"
            && deployment["status"]["readyReplicas"].as_u64() > Some(0)
    };
    let has_controller = deployments
        .as_ref()
        .map_or(true, |all| all.iter().any(is_controller));
    match deployments {
        Ok(all) if all.is_empty() => doctor.note(
            "deployables",
            Ok(failed(
                "none is installed",
                "install the chart, as the README shows",
            )),
        ),
        Ok(all) => doctor.deployables(&all).await,
        Err(error) => doctor.note("deployables", Err(error)),
    }
    doctor.note("policies", doctor.policies().await);
    doctor.note("dry-run pod", doctor.pod().await);
    doctor.leftovers(has_controller).await;
    let checks = &doctor.checks;
    args.output
        .format
        .print(&json!({"checks": checks}), |page| {
            for Check {
                name,
                result,
                message,
                fix,
            } in checks
            {
                let mark =
                    [(GOOD, "ok    "), (DOUBTFUL, "warn  "), (BAD, "FAIL  ")][*result as usize];
                page.add(&[mark, (PLAIN, &format!("{name:<18} {message}"))]);
                (!fix.is_empty())
                    .then(|| page.add(&[(FAINT, &format!("{:>24} ", "fix:")), (PLAIN, fix)]));
            }
        })?;
    Ok(checks.iter().all(|own| own.result != Grade::Failed))
}

fn kubernetes(info: &Value) -> Finding {
    let shown = info["gitVersion"].text();
    let version = KubeVersion::of_server(info).unwrap_or_default();
    match version.caveat() {
        None => fine(shown),
        Some(_) if version < KubeVersion::OLDEST => failed(
            format!("{shown} is too old"),
            format!("upgrade to {} or later", KubeVersion::OLDEST),
        ),
        Some(caveat) => (Grade::Warning, caveat, "upgrade Windlass".to_owned()),
    }
}

/// The state of a container that has crashed and is not ready again, or whose image cannot be had.
fn start_failure(pod: &Value) -> Option<&str> {
    const STUCK: [&str; 5] = [
        "CrashLoopBackOff",
        "ErrImagePull",
        "ImagePullBackOff",
        "InvalidImageName",
        "CreateContainerConfigError",
    ];
    if !pod["metadata"]["deletionTimestamp"].is_null() || pod["status"]["phase"] == "Failed" {
        return None;
    }

    pod["status"]["containerStatuses"]
        .items()
        .iter()
        .find_map(|container| {
            let state = &container["state"];
            match state["waiting"]["reason"].as_str() {
                Some(reason) if STUCK.contains(&reason) => Some(reason),
                _ if state["terminated"]["exitCode"]
                    .as_i64()
                    .is_some_and(|code| code != 0) =>
                {
                    Some("Error")
                }
                _ => None,
            }
        })
}

/// Whether a stored schema has every field of ours.
fn covers(stored: &Value, ours: &Value) -> bool {
    ours["properties"].entries().all(|(key, own)| {
        stored["properties"]
            .get(key)
            .is_some_and(|other| covers(other, own))
    }) && ours
        .get("items")
        .is_none_or(|own| covers(&stored["items"], own))
}

/// When the last certificate in some base64 PEM expires.
fn expiry(encoded: &Value) -> Option<Timestamp> {
    let bundle = STANDARD.decode(encoded.text()).ok()?;
    let end = |pem: Pem| {
        Timestamp::from_second(pem.parse_x509().ok()?.validity().not_after.timestamp()).ok()
    };
    Pem::iter_from_buffer(&bundle)
        .flatten()
        .filter_map(end)
        .max()
}

fn validity(what: &str, encoded: &Value, fix: &str) -> Finding {
    match expiry(encoded).map(|end| (end, end.duration_since(Timestamp::now()))) {
        None => failed(format!("there is no {what}"), fix),
        Some((end, left)) if left.is_negative() => {
            failed(format!("the {what} expired at {end}"), fix)
        }
        Some((end, left)) if left < SignedDuration::from_hours(7 * 24) => (
            Grade::Warning,
            format!("the {what} expires at {end}"),
            fix.to_owned(),
        ),
        Some((end, _)) => fine(format!("the {what} is valid until {}", end.strftime("%F"))),
    }
}

impl Doctor<'_> {
    fn note(&mut self, name: &str, finding: kube::Result<Finding>) {
        let (result, message, fix) = finding.unwrap_or_else(|error| match refusal(&error) {
            Some(403) => (
                Grade::Warning,
                format!("not checked: {}", describe(&error)),
                "run this as an administrator".to_owned(),
            ),
            _ => failed(describe(&error), "check the API server, and run this again"),
        });
        self.checks.push(Check {
            name: name.to_owned(),
            result,
            message,
            fix,
        });
    }

    async fn get(&self, url: Url) -> kube::Result<Value> {
        Ok(url.get(&self.session.client).await?.unwrap_or_default())
    }

    async fn list(&self, url: Url) -> kube::Result<Vec<Value>> {
        let mut all = Vec::new();
        url.list(&self.session.client, |own| all.push(own))
            .await
            .map(|_| all)
    }

    async fn definitions(&self) -> kube::Result<Finding> {
        let (all, fix) = (
            crds::all(),
            "upgrade the chart with crds.install=true, or apply this version's manifests/crds.yaml",
        );
        let mut findings = Vec::new();
        for ours in &all {
            let name = ours["metadata"]["name"].text();
            let stored = self.get(definitions::collection().join(name)).await?;
            if !is_established(&stored) {
                return Ok(failed(format!("{name} is not installed"), fix));
            }
            if !covers(&crds::schema_of(&stored), &crds::schema_of(ours)) {
                findings.push((
                    Grade::Warning,
                    format!("{name} lacks fields of version {VERSION}"),
                    fix.to_owned(),
                ));
            }
        }
        Ok(worst(findings).unwrap_or_else(|| fine(format!("all {} are installed", all.len()))))
    }

    async fn shared_definitions(&self, feature: Feature, word: &str) -> kube::Result<Finding> {
        for wanted in feature.definitions() {
            let name = wanted["metadata"]["name"].text();
            let version = wanted["spec"]["versions"][0]["name"].text();
            let stored = self.get(definitions::collection().join(name)).await?;
            let is_served = |served: &Value| served["name"] == version && served["served"] == true;

            if !is_established(&stored) {
                let fix = format!("to use {word}, run `kubectl windlass add-definitions {word}`");
                return Ok((Grade::Warning, format!("{name} is not installed"), fix));
            }
            if !stored["spec"]["versions"].items().iter().any(is_served) {
                let fix = "install a release of its project that does".to_owned();
                return Ok((
                    Grade::Warning,
                    format!("{name} does not serve {version}"),
                    fix,
                ));
            }
        }
        Ok(fine("what they need is defined"))
    }

    async fn deployables(&mut self, deployments: &[Value]) {
        for deployment in deployments {
            let metadata = &deployment["metadata"];
            let [part, version] = ["component", "version"]
                .map(|key| metadata["labels"][format!("app.kubernetes.io/{key}")].text());
            let (name, home) = (metadata["name"].text(), metadata["namespace"].text());
            let [ready, wanted] = [
                &deployment["status"]["readyReplicas"],
                &deployment["spec"]["replicas"],
            ]
            .map(|own| own.as_u64().unwrap_or(0));
            let image = Image::parse(
                deployment["spec"]["template"]["spec"]["containers"][0]["image"].text(),
            )
            .version();
            let message = format!(
                "{ready} of {wanted} ready, version {version}, image {}",
                image.trim_start_matches(':')
            );
            let logs = format!("read `kubectl -n {home} logs deployment/{name}`");
            let finding = match ready {
                0 if wanted == 0 => failed(
                    message,
                    format!("run `kubectl -n {home} scale deployment/{name} --replicas=2`"),
                ),
                0 => failed(message, logs.clone()),
                _ if ready < wanted => (Grade::Warning, message, logs.clone()),
                _ if version != VERSION => (
                    Grade::Warning,
                    message,
                    format!(
                        "this plugin is {VERSION}, and may answer differently; install {version}"
                    ),
                ),
                _ => fine(message),
            };
            let finding = match self.failed_start(deployment).await {
                Ok(Some(failure)) if finding.0 != Grade::Failed || failure.0 == Grade::Failed => {
                    Ok(failure)
                }
                Err(error) if finding.0 == Grade::Ok => Err(error),
                _ => Ok(finding),
            };
            self.note(part, finding);
            self.note(
                &format!("{part} leader"),
                self.leader(home, name, &logs).await,
            );
            if part == "webhook" {
                self.note("registration", self.registration(name, &logs).await);
                self.note("certificate", self.certificate(deployment, &logs).await);
                self.note("webhook call", self.call().await);
            }
        }
    }

    /// After an upgrade the old pods stay ready, and so hide new ones that cannot start.
    async fn failed_start(&self, deployment: &Value) -> kube::Result<Option<Finding>> {
        let mut conditions = deployment["status"]["conditions"].items().iter();
        if let Some(refusal) = conditions.find(|condition| condition["type"] == "ReplicaFailure") {
            let message = format!("its new pods are refused: {}", refusal["message"].text());
            return Ok(Some(failed(
                message,
                "correct that, or the chart's values, and run `helm upgrade` again",
            )));
        }
        if deployment["status"]["unavailableReplicas"]
            .as_u64()
            .unwrap_or(0)
            == 0
        {
            return Ok(None);
        }

        let home = deployment["metadata"]["namespace"].text();
        let selector: LabelSelector =
            serde_json::from_value(deployment["spec"]["selector"].clone()).unwrap_or_default();
        let pods = self
            .list(Url::new("v1", "pods", home).query("labelSelector", &selector.to_query()))
            .await?;
        let failing = pods
            .iter()
            .find_map(|pod| Some((pod["metadata"]["name"].text(), start_failure(pod)?)));
        let config_error = self.scheduler_config_error(deployment).await?;

        let mend = "correct scheduler.config or use an image that has the plugin, and run `helm upgrade` again";
        Ok(match (failing, config_error) {
            (Some((pod, state)), Some(error)) => Some(failed(
                format!("the pod {pod} cannot start ({state}); its configuration has {error}"),
                mend,
            )),
            (Some((pod, state)), None) => Some(failed(
                format!("the pod {pod} cannot start ({state})"),
                format!(
                    "read `kubectl -n {home} describe pod {pod}` and `kubectl -n {home} logs {pod}`"
                ),
            )),
            // An image with plugins in Rust may yet start with it.
            (None, Some(error)) => Some((
                Grade::Warning,
                format!("a pod is not ready, and its configuration has {error}"),
                mend.to_owned(),
            )),
            (None, None) => None,
        })
    }

    /// Why the scheduler that Windlass ships would refuse the configuration of this Deployment.
    async fn scheduler_config_error(&self, deployment: &Value) -> kube::Result<Option<String>> {
        let metadata = &deployment["metadata"];
        if metadata["labels"]["app.kubernetes.io/component"] != "scheduler" {
            return Ok(None);
        }

        let map = self
            .get(
                Url::new("v1", "configmaps", metadata["namespace"].text())
                    .join(metadata["name"].text()),
            )
            .await?;
        let Some(text) = map["data"]["config.yaml"].as_str() else {
            return Ok(None);
        };
        Ok(match manifest::read(text.as_bytes()) {
            Ok(documents) => Config::from_documents(&documents, &[])
                .err()
                .map(|error| error.to_string()),
            Err(error) => Some(error.to_string()),
        })
    }

    async fn leader(&self, home: &str, name: &str, logs: &str) -> kube::Result<Finding> {
        // The scheduler's configuration may name another Lease, or none.
        let text = self
            .get(Url::new("v1", "configmaps", home).join(name))
            .await?["data"]["config.yaml"]
            .text()
            .to_owned();
        let config = manifest::read(text.as_bytes()).unwrap_or_default().pop();
        let election = config
            .map(|own| own.object["leaderElection"].clone())
            .unwrap_or_default();
        let (home, name) = (
            election["resourceNamespace"].as_str().unwrap_or(home),
            election["resourceName"].as_str().unwrap_or(name),
        );
        let lease = self
            .get(Url::new("coordination.k8s.io/v1", "leases", home).join(name))
            .await?;
        let (holder, renewed) = (
            lease["spec"]["holderIdentity"].text(),
            lease["spec"]["renewTime"]
                .text()
                .parse()
                .unwrap_or_default(),
        );
        // With room for this machine's clock to be off.
        let limit = SignedDuration::from_secs(
            lease["spec"]["leaseDurationSeconds"].as_i64().unwrap_or(0) + 30,
        );
        let pod = holder.split('_').next().unwrap_or_default();
        let is_ours = pod.starts_with(name);
        let is_gone = is_ours
            && self
                .get(Url::new("v1", "pods", home).join(pod))
                .await?
                .is_null();
        Ok(match pod {
            _ if election["leaderElect"] == false => fine("leader election is off"),
            "" => failed(format!("nobody holds the Lease {home}/{name}"), logs),
            pod if Timestamp::now().duration_since(renewed) > limit => failed(
                format!("{pod} last renewed the Lease at {renewed:.0}"),
                logs,
            ),
            pod if is_gone => {
                let fix = "wait for the Lease to run out, and run this again".to_owned();
                (
                    Grade::Warning,
                    format!("{pod} holds the Lease, and no longer exists"),
                    fix,
                )
            }
            pod => fine(pod),
        })
    }

    async fn registration(&self, name: &str, logs: &str) -> kube::Result<Finding> {
        let (mut rules, mut findings) = (0, Vec::new());
        for kind in ["mutating", "validating"] {
            let stored = self
                .get(
                    Url::new(REGISTRATIONS, &format!("{kind}webhookconfigurations"), "").join(name),
                )
                .await?;
            if stored.is_null() {
                return Ok(failed(
                    format!("the {kind} configuration {name} is missing, so no policy is enforced"),
                    "run `helm upgrade` again",
                ));
            }
            for entry in stored["webhooks"].items() {
                rules += entry["rules"].items().len();
                let fix =
                    format!("{logs}; with a certificate of your own, set webhook.tls.caBundle");
                findings.push(validity(
                    "CA in caBundle",
                    &entry["clientConfig"]["caBundle"],
                    &fix,
                ));
            }
        }
        findings
            .extend((rules == 0).then(|| failed("it has no rules, so it admits everything", logs)));
        Ok(worst(findings)
            .filter(|own| own.0 != Grade::Ok)
            .unwrap_or_else(|| fine(format!("{rules} rules, and a valid CA"))))
    }

    async fn certificate(&self, deployment: &Value, logs: &str) -> kube::Result<Finding> {
        let (spec, metadata) = (
            &deployment["spec"]["template"]["spec"],
            &deployment["metadata"],
        );
        let given = spec["volumes"]
            .items()
            .iter()
            .find(|own| own["name"] == "tls")
            .map(|own| own["secret"]["secretName"].text().to_owned());
        let fix = given.as_ref().map_or_else(
            || logs.to_owned(),
            |name| format!("renew the Secret {name}"),
        );
        let name = given.unwrap_or_else(|| format!("{}-tls", metadata["name"].text()));
        let secret = self
            .get(Url::new("v1", "secrets", metadata["namespace"].text()).join(&name))
            .await?;
        Ok(validity(
            "serving certificate",
            &secret["data"]["tls.crt"],
            &fix,
        ))
    }

    async fn dry_run(&self, collection: Url, object: &Value) -> kube::Result<Value> {
        collection
            .query("dryRun", "All")
            .post(&self.session.client, object)
            .await
    }

    /// Only the webhook can tell that this policy is broken, and it fails open.
    async fn call(&self) -> kube::Result<Finding> {
        let spec =
            json!({"rules": [{"name": "doctor", "spec": {"validations": [{"expression": "("}]}}]});
        let policy = json!({"apiVersion": API_VERSION, "kind": "AdmissionPolicy", "metadata": {"generateName": "doctor-"}, "spec": spec});
        match self
            .dry_run(Url::new(API_VERSION, "admissionpolicies", ""), &policy)
            .await
        {
            Ok(_) => Ok(failed(
                "the API server cannot reach the webhook, or does not trust it",
                "if its pods are ready, let the API server reach their port 8443, or set webhook.hostNetwork",
            )),
            Err(error) if describe(&error).contains("windlass.dev\" denied the request") => {
                Ok(fine("the API server reaches the webhook"))
            }
            Err(error) => Err(error),
        }
    }

    async fn policies(&self) -> kube::Result<Finding> {
        let (mut count, mut findings) = (0, Vec::new());
        for (kind, plural) in Catalog::KINDS {
            for object in self.list(Url::new(API_VERSION, plural, "")).await? {
                let (ready, name) = (
                    object["status"]["conditions"]
                        .items()
                        .iter()
                        .find(|own| own["type"] == "Ready"),
                    object["metadata"]["name"].text(),
                );
                if ready.is_some_and(|ready| ready["reason"] == "Expired") {
                    let fix = format!("extend it, or run `kubectl delete {plural} {name}`");
                    findings.push((
                        Grade::Warning,
                        format!("the {kind} {name} has expired"),
                        fix,
                    ));
                } else if ready.is_none_or(|own| own["status"] != "True") {
                    let grade = if ready.is_some_and(|own| own["reason"] == "Invalid") {
                        Grade::Failed
                    } else {
                        Grade::Warning
                    };
                    let why =
                        ready.map_or("the webhook has not seen it", |own| own["message"].text());
                    findings.push((
                        grade,
                        format!("the {kind} {name} is not in effect: {why}"),
                        format!("run `kubectl edit {plural} {name}`"),
                    ));
                }
                count += 1;
            }
        }
        Ok(worst(findings).unwrap_or_else(|| {
            fine(format!(
                "{count} policies, exceptions and templates are in effect"
            ))
        }))
    }

    async fn pod(&self) -> kube::Result<Finding> {
        let (namespace, container) = (
            &self.session.namespace,
            json!({"name": "doctor", "image": "registry.k8s.io/pause:3.10"}),
        );
        let pod =
            json!({"metadata": {"generateName": "doctor-"}, "spec": {"containers": [container]}});
        let Err(error) = self.dry_run(Url::new("v1", "pods", namespace), &pod).await else {
            return Ok(fine(format!("admitted in {namespace}")));
        };
        match describe(&error) {
            why if why.contains("failed calling webhook") => Ok(failed(
                why,
                "no pod can be created; see \"Getting out of a lockout\" in docs/operations.md",
            )),
            why if why.contains("denied") || why.contains("violates") => Ok(fine(format!(
                "judged in {namespace}, and denied by a policy"
            ))),
            _ => Err(error),
        }
    }
}
