//! Which resources lie in no namespace.

/// Kubernetes' own, by group.
const CLUSTER_SCOPED: [(&str, &[&str]); 12] = [
    ("", &["namespaces", "nodes", "persistentvolumes"]),
    (
        "admissionregistration.k8s.io",
        &[
            "mutatingadmissionpolicies",
            "mutatingadmissionpolicybindings",
            "mutatingwebhookconfigurations",
            "validatingadmissionpolicies",
            "validatingadmissionpolicybindings",
            "validatingwebhookconfigurations",
        ],
    ),
    ("apiextensions.k8s.io", &["customresourcedefinitions"]),
    ("apiregistration.k8s.io", &["apiservices"]),
    (
        "certificates.k8s.io",
        &["certificatesigningrequests", "clustertrustbundles"],
    ),
    (
        "flowcontrol.apiserver.k8s.io",
        &["flowschemas", "prioritylevelconfigurations"],
    ),
    (
        "networking.k8s.io",
        &["ingressclasses", "ipaddresses", "servicecidrs"],
    ),
    ("node.k8s.io", &["runtimeclasses"]),
    (
        "rbac.authorization.k8s.io",
        &["clusterrolebindings", "clusterroles"],
    ),
    ("resource.k8s.io", &["deviceclasses", "resourceslices"]),
    ("scheduling.k8s.io", &["priorityclasses"]),
    (
        "storage.k8s.io",
        &[
            "csidrivers",
            "csinodes",
            "storageclasses",
            "volumeattachments",
            "volumeattributesclasses",
        ],
    ),
];

/// Kubernetes' own, and those that have been added.
#[derive(Default)]
pub struct ClusterScoped(Vec<(String, String)>);

impl ClusterScoped {
    pub fn add(&mut self, group: &str, resource: &str) {
        self.0.push((group.to_owned(), resource.to_owned()));
    }

    /// The group may be `*`.
    pub fn contains(&self, group: &str, resource: &str) -> bool {
        let is_group = |known: &str| group == "*" || group == known;
        CLUSTER_SCOPED
            .iter()
            .any(|(known, resources)| is_group(known) && resources.contains(&resource))
            || self
                .0
                .iter()
                .any(|(known, added)| is_group(known) && added == resource)
    }
}
