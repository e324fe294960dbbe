//! One pod's life on a simulated node, from admission to deletion.

use std::net::Ipv4Addr;

use serde_json::{Value, json};
use tokio::sync::watch;
use windlass_api::{json::Lenient, pod::has_finished};

use super::{
    Site,
    admit::{Ledger, OutOfResource},
    container,
    pod::Pod,
    simulated,
    status::State,
};

/// Returns early if the object goes away, as it does when it is deleted by force.
pub async fn run(site: &Site, ledger: &Ledger, mut updates: watch::Receiver<Value>, ip: Ipv4Addr) {
    let pod = Pod {
        site,
        object: updates.clone(),
        ip,
    };
    let initial = updates.borrow().clone();

    let life = async {
        let node = pod.read_node(initial["spec"]["nodeName"].text()).await;
        if let Some(node) = node
            && !has_finished(&initial)
        {
            admit_and_run(&pod, &initial, &node, ledger).await;
        }

        pod.deletion().await;
        pod.finish_deletion(&initial["metadata"]["uid"]).await;
    };
    let gone = async { while updates.changed().await.is_ok() {} };

    tokio::select! {
        () = life => {}
        () = gone => {}
    }
}

async fn admit_and_run(pod: &Pod<'_>, initial: &Value, node: &Value, ledger: &Ledger) {
    let reservation = match ledger.admit(initial, node) {
        Ok(reservation) => reservation,
        Err(OutOfResource { resource }) => return pod.write_status(rejection(&resource)).await,
    };

    // A real kubelet would try for ever, with this error in an event.
    if let Some(claim) = pod.unreserved_claim(initial).await {
        let message = format!("pod is not allowed to use ResourceClaim {claim}");
        let status = json!({"phase": "Failed", "reason": "FailedPrepareDynamicResources", "message": message});
        return pod.write_status(status).await;
    }

    let code = if container::is_windlass(initial) {
        container::run(pod).await
    } else {
        simulated::run(pod, initial).await
    };

    // The scheduler may bind another pod as soon as it sees that this one has ended.
    drop(reservation);
    pod.report(State::Exited { code }, 0).await;
}

fn rejection(resource: &str) -> Value {
    json!({
        "phase": "Failed",
        "reason": format!("OutOf{resource}"),
        "message": format!("Pod was rejected: Node didn't have enough resource: {resource}"),
    })
}
