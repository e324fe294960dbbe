//! A Cluster API MachineDeployment.
//!
//! Its count changes only by an absolute write under its resourceVersion. The same write notes in an
//! annotation what the change was for, so that repeating a step never counts twice.

use kube::Client;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use windlass_api::{json::Lenient, v1alpha1::ClusterApiProvider};
use windlass_service::{
    discovery::Discovery,
    rest::{Patch, Url},
};

use super::provider::{Fault, Listed, Listing, State};

/// The keys for which the count was last raised.
const REQUESTED: &str = "windlass.dev/requested";
/// The Machines for which it was lowered.
const RELEASED: &str = "windlass.dev/released";
/// A MachineSet that shrinks picks these Machines, after those that are being deleted.
const DELETE_FIRST: &str = "cluster.x-k8s.io/delete-machine";
const PAUSED: &str = "cluster.x-k8s.io/paused";
const OURS: &str = "windlass";
const CLUSTER_AUTOSCALER: &str = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-m";

pub struct MachineDeployment {
    client: Client,
    api_version: String,
    spec: ClusterApiProvider,
}

struct Snapshot {
    deployment: Value,
    sets: Vec<Value>,
    machines: Vec<Value>,
    /// Null if there is none.
    cluster: Value,
}

fn name(object: &Value) -> &str {
    object["metadata"]["name"].text()
}

fn is_deleting(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

fn replicas(part: &Value) -> usize {
    part["replicas"].as_u64().unwrap_or(0) as usize
}

fn noted<'a>(deployment: &'a Value, annotation: &str) -> Vec<&'a str> {
    deployment["metadata"]["annotations"][annotation]
        .text()
        .split_terminator(',')
        .collect()
}

/// In v1beta2 no phase says that a Machine has failed, and this field has moved.
fn failure(machine: &Value) -> Option<&str> {
    let status = &machine["status"];
    [status, &status["deprecated"]["v1beta1"]]
        .into_iter()
        .find_map(|own| own["failureMessage"].as_str())
}

/// Why the infrastructure is not there yet, such as a lack of quota.
fn hindrance(machine: &Value) -> &str {
    let mut conditions = machine["status"]["conditions"].items().iter();
    conditions
        .find(|own| own["type"] == "InfrastructureReady" && own["status"] != "True")
        .map_or("", |own| own["message"].text())
}

/// The annotation counts whatever its value. In v1beta1 the condition is under `status.v1beta2`.
fn is_paused(object: &Value) -> bool {
    let status = &object["status"];
    let mut conditions = [status, &status["v1beta2"]]
        .into_iter()
        .flat_map(|status| status["conditions"].items());
    object["spec"]["paused"] == true
        || object["metadata"]["annotations"].get(PAUSED).is_some()
        || conditions
            .any(|condition| condition["type"] == "Paused" && condition["status"] == "True")
}

impl Snapshot {
    /// While any part is paused, Cluster API may be moving the cluster, or a person mending it.
    fn paused(&self) -> Option<String> {
        let mut parts = [&self.cluster, &self.deployment]
            .into_iter()
            .chain(&self.sets)
            .chain(&self.machines);
        let paused = parts.find(|part| is_paused(part))?;
        Some(format!(
            "the {} {} is paused",
            paused["kind"].text(),
            name(paused)
        ))
    }

    /// Why lowering the count might cost another Machine than the one we choose.
    fn frozen(&self) -> Option<String> {
        let (deployment, status) = (&self.deployment, &self.deployment["status"]);
        let active = self
            .sets
            .iter()
            .filter(|own| replicas(&own["spec"]) + replicas(&own["status"]) > 0);
        let current = status["upToDateReplicas"]
            .as_u64()
            .or(status["updatedReplicas"].as_u64());
        let is_unsettled = status["observedGeneration"] != deployment["metadata"]["generation"]
            || active.count() > 1
            || current.is_some_and(|count| (count as usize) < replicas(status));
        let is_marked = |own: &&Value| {
            own["metadata"]["annotations"]
                .get(DELETE_FIRST)
                .is_some_and(|by| by != OURS)
                && !is_deleting(own)
        };
        if let Some(why) = self.paused() {
            Some(why)
        } else if is_unsettled {
            Some("the MachineDeployment is rolling".to_owned())
        } else {
            self.machines.iter().find(is_marked).map(|own| {
                format!(
                    "someone else has marked the Machine {} for deletion",
                    name(own)
                )
            })
        }
    }
}

impl MachineDeployment {
    pub async fn find(
        client: &Client,
        discovery: &Discovery,
        spec: &ClusterApiProvider,
    ) -> Result<Self, Fault> {
        let api_version = discovery.preferred(client, "cluster.x-k8s.io").await?;
        let api_version = api_version.ok_or_else(|| {
            Fault::Refused("Cluster API is not installed in this cluster".to_owned())
        })?;
        Ok(Self {
            client: client.clone(),
            api_version,
            spec: spec.clone(),
        })
    }

    fn url(&self, resource: &str) -> Url {
        Url::new(&self.api_version, resource, &self.spec.namespace)
    }

    async fn read(&self) -> Result<Value, Fault> {
        let deployment: Value = self
            .url("machinedeployments")
            .join(&self.spec.machine_deployment)
            .require(&self.client)
            .await?;
        let claim = deployment["metadata"]["annotations"]
            .entries()
            .find(|(key, _)| key.starts_with(CLUSTER_AUTOSCALER));
        match claim {
            Some((key, _)) => Err(Fault::Refused(format!(
                "cluster-autoscaler manages this MachineDeployment; remove its annotation {key}"
            ))),
            None => Ok(deployment),
        }
    }

    async fn snapshot(&self) -> Result<Snapshot, Fault> {
        let (deployment, mut sets, mut machines) = (self.read().await?, Vec::new(), Vec::new());
        let selector = format!(
            "cluster.x-k8s.io/deployment-name={}",
            self.spec.machine_deployment
        );
        for (resource, found) in [("machinesets", &mut sets), ("machines", &mut machines)] {
            if !self
                .url(resource)
                .query("labelSelector", &selector)
                .list(&self.client, |own| found.push(own))
                .await?
            {
                return Err(Fault::Refused(format!(
                    "{} has no {resource}",
                    self.api_version
                )));
            }
        }
        let cluster = match deployment["spec"]["clusterName"].as_str() {
            Some(name) => self
                .url("clusters")
                .join(name)
                .get(&self.client)
                .await?
                .unwrap_or_default(),
            None => Value::Null,
        };
        Ok(Snapshot {
            deployment,
            sets,
            machines,
            cluster,
        })
    }

    async fn resize(
        &self,
        deployment: &Value,
        count: usize,
        annotation: &str,
        notes: &[&str],
    ) -> Result<(), Fault> {
        let metadata = json!({"resourceVersion": deployment["metadata"]["resourceVersion"], "annotations": {annotation: notes.join(",")}});
        let url = self.url("machinedeployments").join(name(deployment));
        let patch = json!({"metadata": metadata, "spec": {"replicas": count}});
        Ok(url
            .patch::<IgnoredAny>(&self.client, Patch::Merge, &patch)
            .await
            .map(drop)?)
    }

    pub async fn list(&self) -> Result<Listing, Fault> {
        let snapshot = self.snapshot().await?;
        let (deployment, released) = (&snapshot.deployment, noted(&snapshot.deployment, RELEASED));
        let counted = snapshot
            .machines
            .iter()
            .filter(|own| !is_deleting(own) && !released.contains(&name(own)));
        let listed = |own: &Value| Listed {
            id: name(own).to_owned(),
            key: String::new(),
            provider_id: own["spec"]["providerID"].text().to_owned(),
            state: match own["status"]["phase"].text() {
                _ if is_deleting(own) => State::Deleting,
                // No longer counted, so it can never come back into use.
                _ if released.contains(&name(own)) => State::Pending,
                "Failed" => State::Failed,
                "Running" => State::Running,
                _ if failure(own).is_some() => State::Failed,
                _ => State::Pending,
            },
            message: failure(own).unwrap_or(hindrance(own)).to_owned(),
        };
        Ok(Listing {
            machines: snapshot.machines.iter().map(listed).collect(),
            accepted: noted(deployment, REQUESTED)
                .into_iter()
                .map(str::to_owned)
                .collect(),
            unborn: replicas(&deployment["spec"]).saturating_sub(counted.count()),
            frozen: snapshot.frozen(),
        })
    }

    pub async fn ensure(&self, keys: &[String]) -> Result<(), Fault> {
        let (deployment, keys) = (
            &self.read().await?,
            Vec::from_iter(keys.iter().map(String::as_str)),
        );
        let done = noted(deployment, REQUESTED);
        match keys.iter().filter(|key| !done.contains(key)).count() {
            0 => Ok(()),
            more => {
                self.resize(
                    deployment,
                    replicas(&deployment["spec"]) + more,
                    REQUESTED,
                    &keys,
                )
                .await
            }
        }
    }

    /// Marks the Machine, lowers the count, and deletes it. Deleted first, it could be replaced before
    /// the count fell, and the MachineSet would then pick another.
    pub async fn delete(&self, id: &str) -> Result<(), Fault> {
        let snapshot = self.snapshot().await?;
        let find = |id: &str| snapshot.machines.iter().find(|own| name(own) == id);
        let Some(machine) = find(id).filter(|own| !is_deleting(own)) else {
            return Ok(());
        };
        if snapshot.paused().is_some() {
            return Err(Fault::Stale);
        }
        let (deployment, url) = (&snapshot.deployment, self.url("machines").join(id));
        let (mut released, uid) = (noted(deployment, RELEASED), &machine["metadata"]["uid"]);
        if !released.contains(&id) {
            if snapshot.frozen().is_some() {
                return Err(Fault::Stale);
            }
            // A mark of ours may be left on a Machine that came back into use.
            for own in snapshot
                .machines
                .iter()
                .filter(|own| !released.contains(&name(own)) && !is_deleting(own))
            {
                let mark = json!((name(own) == id).then_some(OURS));
                if own["metadata"]["annotations"][DELETE_FIRST] != mark {
                    let patch = json!({"metadata": {"uid": own["metadata"]["uid"], "annotations": {DELETE_FIRST: mark}}});
                    self.url("machines")
                        .join(name(own))
                        .patch::<IgnoredAny>(&self.client, Patch::Merge, &patch)
                        .await?;
                }
            }
            released.retain(|own| find(own).is_some());
            released.push(id);
            self.resize(
                deployment,
                replicas(&deployment["spec"]).saturating_sub(1),
                RELEASED,
                &released,
            )
            .await?;
        }
        Ok(url.delete(&self.client, json!({"uid": uid})).await?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_to_pause_is_seen() {
        let conditions =
            |status: &str| json!({"conditions": [{"type": "Paused", "status": status}]});
        for paused in [
            json!({"spec": {"paused": true}}),
            json!({"metadata": {"annotations": {PAUSED: ""}}}),
            json!({"status": conditions("True")}),
            json!({"status": {"v1beta2": conditions("True")}}),
        ] {
            assert!(is_paused(&paused), "{paused}");
        }
        assert!(!is_paused(
            &json!({"spec": {"paused": false}, "status": conditions("False")})
        ));
    }

    #[test]
    fn a_machine_s_trouble_is_read_from_either_version() {
        let failed = json!({"failureMessage": "gone"});
        for status in [failed.clone(), json!({"deprecated": {"v1beta1": failed}})] {
            assert_eq!(failure(&json!({"status": status})), Some("gone"));
        }
        let waiting = json!({"status": {"conditions": [{"type": "InfrastructureReady", "status": "False", "message": "no quota"}]}});
        assert_eq!((failure(&waiting), hindrance(&waiting)), (None, "no quota"));
    }
}
