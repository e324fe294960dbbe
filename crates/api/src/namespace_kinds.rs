//! The kinds that a NamespaceTemplate can make. Its schema and its controller share this list.

/// Each entry is an apiVersion, a kind and a resource. A Secret can only be a copy.
pub const NAMESPACE_KINDS: [(&str, &str, &str); 8] = [
    ("v1", "ServiceAccount", "serviceaccounts"),
    ("v1", "ResourceQuota", "resourcequotas"),
    ("v1", "LimitRange", "limitranges"),
    ("v1", "ConfigMap", "configmaps"),
    ("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies"),
    ("rbac.authorization.k8s.io/v1", "Role", "roles"),
    (
        "rbac.authorization.k8s.io/v1",
        "RoleBinding",
        "rolebindings",
    ),
    ("v1", "Secret", "secrets"),
];
