//! Which resources lie in no namespace.

/// The cluster-scoped resources that are built into Kubernetes, by API group.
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
    (
        "resource.k8s.io",
        &["deviceclasses", "devicetaintrules", "resourceslices"],
    ),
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

/// A set of cluster-scoped resources. It always holds those that are built into Kubernetes.
#[derive(Default)]
pub struct ClusterScoped {
    added: Vec<GroupResource>,
}

struct GroupResource {
    group: String,
    resource: String,
}

impl ClusterScoped {
    pub fn add(&mut self, group: &str, resource: &str) {
        self.added.push(GroupResource {
            group: group.to_owned(),
            resource: resource.to_owned(),
        });
    }

    /// The group may be `*`, which stands for any group.
    pub fn contains(&self, group: &str, resource: &str) -> bool {
        let is_group = |known: &str| group == "*" || group == known;
        let is_built_in = CLUSTER_SCOPED
            .iter()
            .any(|(known, resources)| is_group(known) && resources.contains(&resource));

        is_built_in
            || self
                .added
                .iter()
                .any(|added| is_group(&added.group) && added.resource == resource)
    }
}
