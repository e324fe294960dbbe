//! Where the pods that run as processes listen, and whether their Services lead to them.

use std::{
    cell::RefCell,
    collections::HashMap,
    net::Ipv4Addr,
    rc::Rc,
    time::{Duration, Instant},
};

use serde_json::Value;
use windlass_api::json::{Lenient, contains};

/// As with kube-proxy, a Service follows its pods' readiness a moment later.
const SERVICE_LAG: Duration = Duration::from_millis(500);

/// The key is the host that the API server asks for. For a pod, that is the IP in its status.
pub type Routes = Rc<RefCell<HashMap<String, Route>>>;

pub struct Route {
    pub pod: Value,
    /// The loopback address on which the process listens.
    pub address: Ipv4Addr,
    is_ready: bool,
    changed_at: Option<Instant>,
}

impl Route {
    pub fn new(pod: Value, address: Ipv4Addr) -> Self {
        Self {
            pod,
            address,
            is_ready: false,
            changed_at: None,
        }
    }

    pub fn set_ready(&mut self, is_ready: bool) {
        if self.is_ready != is_ready {
            self.is_ready = is_ready;
            self.changed_at = Some(Instant::now());
        }
    }

    pub fn is_endpoint_of(&self, service: &Value) -> bool {
        let metadata = &self.pod["metadata"];
        self.is_seen_ready()
            && metadata["namespace"] == service["metadata"]["namespace"]
            && contains(&metadata["labels"], &service["spec"]["selector"])
    }

    fn is_seen_ready(&self) -> bool {
        match self.changed_at {
            Some(time) if time.elapsed() < SERVICE_LAG => !self.is_ready,
            _ => self.is_ready,
        }
    }
}

/// Resolves a port, which is either a number or the name of one of the pod's ports.
pub fn port_number(pod: &Value, port: &Value) -> Option<u16> {
    if let Some(number) = port.as_u64() {
        return number.try_into().ok();
    }

    let declared = pod["spec"]["containers"]
        .items()
        .iter()
        .flat_map(|container| container["ports"].items())
        .find(|declared| declared["name"] == *port)?;
    declared["containerPort"].as_u64()?.try_into().ok()
}
