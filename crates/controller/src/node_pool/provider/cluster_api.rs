//! A Cluster API MachineDeployment.
//!
//! Its count changes only by an absolute write under its resourceVersion. The same write notes in
//! an annotation what the change was for, so that repeating a step never counts twice.

use kube::Client;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use windlass_api::{json::Lenient, v1alpha1::ClusterApiProvider};
use windlass_client::{
    discovery::Discovery,
    rest::{Patch, Url},
};

use super::{Fault, Listed, Listing, State};

/// The keys for which the count was last raised.
const REQUESTED: &str = "windlass.dev/requested";
/// The Machines for which the count was lowered.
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
    /// This is null if the MachineDeployment has no Cluster.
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
        .find_map(|status| status["failureMessage"].as_str())
}

/// Why the infrastructure is not there yet, such as a lack of quota.
fn hindrance(machine: &Value) -> &str {
    let mut conditions = machine["status"]["conditions"].items().iter();
    conditions
        .find(|condition| {
            condition["type"] == "InfrastructureReady" && condition["status"] != "True"
        })
        .map_or("", |condition| condition["message"].text())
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

fn state_of(machine: &Value, released: &[&str]) -> State {
    if is_deleting(machine) {
        return State::Deleting;
    }
    // A released Machine is no longer counted, so it must never come back into use.
    if released.contains(&name(machine)) {
        return State::Pending;
    }

    match machine["status"]["phase"].text() {
        "Failed" => State::Failed,
        "Running" => State::Running,
        _ if failure(machine).is_some() => State::Failed,
        _ => State::Pending,
    }
}

impl Snapshot {
    fn machine(&self, id: &str) -> Option<&Value> {
        self.machines.iter().find(|machine| name(machine) == id)
    }

    /// The Machines that the MachineDeployment's count stands for.
    fn counted(&self, released: &[&str]) -> Vec<&Value> {
        self.machines
            .iter()
            .filter(|machine| !is_deleting(machine) && !released.contains(&name(machine)))
            .collect()
    }

    fn is_rolling(&self) -> bool {
        let status = &self.deployment["status"];
        let active_sets = self
            .sets
            .iter()
            .filter(|set| replicas(&set["spec"]) + replicas(&set["status"]) > 0);
        let up_to_date = status["upToDateReplicas"]
            .as_u64()
            .or(status["updatedReplicas"].as_u64());

        status["observedGeneration"] != self.deployment["metadata"]["generation"]
            || active_sets.count() > 1
            || up_to_date.is_some_and(|count| (count as usize) < replicas(status))
    }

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
        if let Some(why) = self.paused() {
            return Some(why);
        }
        if self.is_rolling() {
            return Some("the MachineDeployment is rolling".to_owned());
        }

        let marked = self.machines.iter().find(|machine| {
            let mark = machine["metadata"]["annotations"].get(DELETE_FIRST);
            mark.is_some_and(|by| by != OURS) && !is_deleting(machine)
        })?;
        Some(format!(
            "someone else has marked the Machine {} for deletion",
            name(marked)
        ))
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
        Url::discovered(&self.api_version, resource, &self.spec.namespace)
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

    /// Lists the MachineDeployment's MachineSets or Machines.
    async fn list_parts(&self, resource: &str) -> Result<Vec<Value>, Fault> {
        let selector = format!(
            "cluster.x-k8s.io/deployment-name={}",
            self.spec.machine_deployment
        );
        let url = self.url(resource).query("labelSelector", &selector);

        let mut parts = Vec::new();
        let is_served = url.list(&self.client, |part| parts.push(part)).await?;
        if !is_served {
            return Err(Fault::Refused(format!(
                "{} has no {resource}",
                self.api_version
            )));
        }
        Ok(parts)
    }

    async fn snapshot(&self) -> Result<Snapshot, Fault> {
        let deployment = self.read().await?;
        let sets = self.list_parts("machinesets").await?;
        let machines = self.list_parts("machines").await?;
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
        let patch = json!({
            "metadata": {
                "resourceVersion": deployment["metadata"]["resourceVersion"],
                "annotations": {annotation: notes.join(",")},
            },
            "spec": {"replicas": count},
        });

        let url = self.url("machinedeployments").join(name(deployment));
        url.patch::<IgnoredAny>(&self.client, Patch::Merge, &patch)
            .await?;
        Ok(())
    }

    pub async fn list(&self) -> Result<Listing, Fault> {
        let snapshot = self.snapshot().await?;
        let deployment = &snapshot.deployment;
        let released = noted(deployment, RELEASED);
        let counted = snapshot.counted(&released).len();

        let listed = |machine: &Value| Listed {
            id: name(machine).to_owned(),
            key: String::new(),
            provider_id: machine["spec"]["providerID"].text().to_owned(),
            state: state_of(machine, &released),
            message: failure(machine).unwrap_or(hindrance(machine)).to_owned(),
        };
        Ok(Listing {
            machines: snapshot.machines.iter().map(listed).collect(),
            accepted: noted(deployment, REQUESTED)
                .into_iter()
                .map(str::to_owned)
                .collect(),
            uncreated: replicas(&deployment["spec"]).saturating_sub(counted),
            frozen: snapshot.frozen(),
        })
    }

    pub async fn ensure(&self, keys: &[String]) -> Result<(), Fault> {
        let deployment = self.read().await?;
        let keys = Vec::from_iter(keys.iter().map(String::as_str));
        let accepted = noted(&deployment, REQUESTED);

        let new_keys = keys.iter().filter(|key| !accepted.contains(key)).count();
        if new_keys == 0 {
            return Ok(());
        }
        let count = replicas(&deployment["spec"]) + new_keys;
        self.resize(&deployment, count, REQUESTED, &keys).await
    }

    /// Marks the Machine, lowers the count, and deletes it. Deleted first, it could be replaced
    /// before the count fell, and the MachineSet would then pick another.
    pub async fn delete(&self, id: &str) -> Result<(), Fault> {
        let snapshot = self.snapshot().await?;
        let Some(machine) = snapshot.machine(id).filter(|machine| !is_deleting(machine)) else {
            return Ok(());
        };
        if snapshot.paused().is_some() {
            return Err(Fault::Stale);
        }

        let deployment = &snapshot.deployment;
        let mut released = noted(deployment, RELEASED);
        if !released.contains(&id) {
            if snapshot.frozen().is_some() {
                return Err(Fault::Stale);
            }
            self.mark_only(id, &snapshot.counted(&released)).await?;

            released.retain(|earlier| snapshot.machine(earlier).is_some());
            released.push(id);
            let count = replicas(&deployment["spec"]).saturating_sub(1);
            self.resize(deployment, count, RELEASED, &released).await?;
        }

        let preconditions = json!({"uid": machine["metadata"]["uid"]});
        self.url("machines")
            .join(id)
            .delete(&self.client, preconditions)
            .await?;
        Ok(())
    }

    /// Marks one Machine to be deleted first, and unmarks the others: a mark of ours may be left on
    /// one that came back into use.
    async fn mark_only(&self, id: &str, machines: &[&Value]) -> Result<(), Fault> {
        for machine in machines {
            let metadata = &machine["metadata"];
            let mark = json!((name(machine) == id).then_some(OURS));
            if metadata["annotations"][DELETE_FIRST] == mark {
                continue;
            }

            let patch = json!({
                "metadata": {"uid": metadata["uid"], "annotations": {DELETE_FIRST: mark}},
            });
            let url = self.url("machines").join(name(machine));
            url.patch::<IgnoredAny>(&self.client, Patch::Merge, &patch)
                .await?;
        }
        Ok(())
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
        let waiting = json!({
            "status": {
                "conditions": [{
                    "type": "InfrastructureReady",
                    "status": "False",
                    "message": "no quota",
                }],
            },
        });
        assert_eq!((failure(&waiting), hindrance(&waiting)), (None, "no quota"));
    }
}
