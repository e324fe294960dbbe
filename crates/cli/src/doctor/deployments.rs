//! Checks that the chart's Deployments run, and finds out why new pods do not start.

use serde_json::Value;
use windlass_api::{image::Image, json::Lenient, manifest, resources, selector::LabelSelector};
use windlass_client::{ApiResult, rest::Url};
use windlass_placement::Config;

use super::{Doctor, Finding, Grade, VERSION};
use crate::{conditions, source::live::only_ours};

/// A container that waits for one of these reasons does not start without help.
const STUCK_REASONS: [&str; 5] = [
    "CrashLoopBackOff",
    "ErrImagePull",
    "ImagePullBackOff",
    "InvalidImageName",
    "CreateContainerConfigError",
];

struct FailingPod<'a> {
    name: &'a str,
    reason: &'a str,
}

impl Doctor<'_> {
    /// Returns whether a controller is ready, which is assumed if the Deployments cannot be listed.
    pub(super) async fn check_deployments(&mut self) -> bool {
        let url = only_ours(Url::all(resources::DEPLOYMENTS));
        let deployments = match self.list(url).await {
            Ok(deployments) => deployments,
            Err(error) => {
                self.record("deployables", Err(error));
                return true;
            }
        };

        if deployments.is_empty() {
            let fix = "install the chart, as the README shows";
            self.record("deployables", Ok(Finding::failed("none is installed", fix)));
        }
        for deployment in &deployments {
            self.check_deployment(deployment).await;
        }

        deployments.iter().any(|deployment| {
            component(deployment) == "controller" && ready_replicas(deployment) > 0
        })
    }

    async fn check_deployment(&mut self, deployment: &Value) {
        let component = component(deployment);
        let name = deployment["metadata"]["name"].text();
        let namespace = deployment["metadata"]["namespace"].text();
        let read_logs = format!("read `kubectl -n {namespace} logs deployment/{name}`");

        self.record(component, self.health(deployment, &read_logs).await);
        let leader = self.leader(namespace, name, &read_logs).await;
        self.record(&format!("{component} leader"), leader);

        if component == "scheduler" {
            self.check_scheduler_config(deployment).await;
        }
        if component == "webhook" {
            self.record("registration", self.registration(name, &read_logs).await);
            self.record(
                "certificate",
                self.certificate(deployment, &read_logs).await,
            );
            self.record("webhook call", self.webhook_call().await);
        }
    }

    /// A failed start says more than a count of replicas, so it is shown unless the count is worse.
    async fn health(&self, deployment: &Value, read_logs: &str) -> ApiResult<Finding> {
        let readiness = readiness(deployment, read_logs);
        match self.failed_start(deployment).await {
            Ok(Some(failure)) if failure.grade >= readiness.grade => Ok(failure),
            Err(error) if readiness.grade == Grade::Ok => Err(error),
            _ => Ok(readiness),
        }
    }

    /// After an upgrade the old pods stay ready, and so hide new ones that cannot start.
    async fn failed_start(&self, deployment: &Value) -> ApiResult<Option<Finding>> {
        if let Some(refusal) = conditions::find(deployment, "ReplicaFailure") {
            return Ok(Some(Finding::failed(
                format!("its new pods are refused: {}", refusal["message"].text()),
                "correct that, or the chart's values, and run `helm upgrade` again",
            )));
        }
        let unavailable = deployment["status"]["unavailableReplicas"].as_u64();
        if unavailable.unwrap_or(0) == 0 {
            return Ok(None);
        }

        let namespace = deployment["metadata"]["namespace"].text();
        let selector: LabelSelector =
            serde_json::from_value(deployment["spec"]["selector"].clone()).unwrap_or_default();
        let url =
            Url::within(resources::PODS, namespace).query("labelSelector", &selector.to_query());
        let pods = self.list(url).await?;
        let failing_pod = pods.iter().find_map(FailingPod::of);
        let config_error = self.scheduler_config_error(deployment).await?;

        let fix_config = "correct scheduler.config or use an image that has the plugin, \
                          and run `helm upgrade` again";
        let finding = match (failing_pod, config_error) {
            (Some(FailingPod { name, reason }), Some(error)) => Finding::failed(
                format!("the pod {name} cannot start ({reason}); its configuration has {error}"),
                fix_config,
            ),
            (Some(FailingPod { name, reason }), None) => Finding::failed(
                format!("the pod {name} cannot start ({reason})"),
                format!(
                    "read `kubectl -n {namespace} describe pod {name}` \
                     and `kubectl -n {namespace} logs {name}`"
                ),
            ),
            // An image with more plugins than ours may still start with this configuration.
            (None, Some(error)) => Finding::warning(
                format!("a pod is not ready, and its configuration has {error}"),
                fix_config,
            ),
            (None, None) => return Ok(None),
        };
        Ok(Some(finding))
    }

    /// Shows what the scheduler warns of. What would stop it is shown with its failed start.
    async fn check_scheduler_config(&mut self, deployment: &Value) {
        if let Ok(Some(text)) = self.scheduler_config(deployment).await
            && let Ok(documents) = manifest::read(text.as_bytes())
            && let Ok(config) = Config::simulating(&documents)
        {
            for warning in config.warnings() {
                let fix = "correct scheduler.config, and run `helm upgrade` again";
                self.record(
                    "scheduler config",
                    Ok(Finding::warning(warning.to_string(), fix)),
                );
            }
        }
    }

    async fn scheduler_config(&self, deployment: &Value) -> ApiResult<Option<String>> {
        let metadata = &deployment["metadata"];
        let config_maps = Url::within(resources::CONFIG_MAPS, metadata["namespace"].text());
        let config_map = self.get(config_maps.join(metadata["name"].text())).await?;
        Ok(config_map["data"]["config.yaml"]
            .as_str()
            .map(str::to_owned))
    }

    /// Why the scheduler that Windlass ships would refuse the configuration of this Deployment.
    async fn scheduler_config_error(&self, deployment: &Value) -> ApiResult<Option<String>> {
        if component(deployment) != "scheduler" {
            return Ok(None);
        }
        let Some(text) = self.scheduler_config(deployment).await? else {
            return Ok(None);
        };

        Ok(match manifest::read(text.as_bytes()) {
            Ok(documents) => Config::from_documents(&documents, &[])
                .err()
                .map(|error| error.to_string()),
            Err(error) => Some(error.to_string()),
        })
    }
}

fn component(deployment: &Value) -> &str {
    deployment["metadata"]["labels"]["app.kubernetes.io/component"].text()
}

fn ready_replicas(deployment: &Value) -> u64 {
    deployment["status"]["readyReplicas"].as_u64().unwrap_or(0)
}

fn readiness(deployment: &Value, read_logs: &str) -> Finding {
    let metadata = &deployment["metadata"];
    let ready = ready_replicas(deployment);
    let wanted = deployment["spec"]["replicas"].as_u64().unwrap_or(0);
    let version = metadata["labels"]["app.kubernetes.io/version"].text();
    let container = &deployment["spec"]["template"]["spec"]["containers"][0];
    let image_version = Image::parse(container["image"].text()).version();
    let message = format!(
        "{ready} of {wanted} ready, version {version}, image {}",
        image_version.trim_start_matches(':')
    );

    if ready == 0 && wanted == 0 {
        let name = metadata["name"].text();
        let namespace = metadata["namespace"].text();
        let fix = format!("run `kubectl -n {namespace} scale deployment/{name} --replicas=2`");
        Finding::failed(message, fix)
    } else if ready == 0 {
        Finding::failed(message, read_logs)
    } else if ready < wanted {
        Finding::warning(message, read_logs)
    } else if version != VERSION {
        let fix =
            format!("this plugin is {VERSION}, and may answer differently; install {version}");
        Finding::warning(message, fix)
    } else {
        Finding::ok(message)
    }
}

impl<'a> FailingPod<'a> {
    /// Returns `None` unless a container has crashed, or its image cannot be pulled.
    fn of(pod: &'a Value) -> Option<Self> {
        if !pod["metadata"]["deletionTimestamp"].is_null() || pod["status"]["phase"] == "Failed" {
            return None;
        }

        let containers = pod["status"]["containerStatuses"].items();
        Some(Self {
            name: pod["metadata"]["name"].text(),
            reason: containers.iter().find_map(failure_reason)?,
        })
    }
}

fn failure_reason(container_status: &Value) -> Option<&str> {
    let state = &container_status["state"];
    let waiting_reason = state["waiting"]["reason"].text();
    let exit_code = state["terminated"]["exitCode"].as_i64().unwrap_or(0);

    if STUCK_REASONS.contains(&waiting_reason) {
        Some(waiting_reason)
    } else if exit_code != 0 {
        Some("Error")
    } else {
        None
    }
}
