//! The Pod Security Standards, control by control and version by version.

use serde_json::Value;
use windlass_api::{
    json::Lenient,
    pod::Container,
    v1alpha1::{
        PodSecurity,
        SecurityLevel::{self, Baseline, Restricted},
    },
    version::KubeVersion,
};

use super::Findings;

/// The level asked for, and the minor version of Kubernetes whose standard applies.
#[derive(Clone, Copy)]
struct Standard {
    level: SecurityLevel,
    minor: u32,
    /// From 1.25, a Windows pod is spared the restricted controls that only Linux has.
    linux: bool,
    /// From 1.35, a pod in a user namespace may be root there.
    in_user_namespace: bool,
}

type Control = (
    &'static str,
    SecurityLevel,
    u32,
    fn(&mut Findings<'_>, Standard),
);

/// Address, lowest level, first version, check.
const CONTROLS: [Control; 16] = [
    (
        "require/podSecurity/windowsHostProcess",
        Baseline,
        0,
        host_process,
    ),
    (
        "require/podSecurity/hostNamespaces",
        Baseline,
        0,
        host_namespaces,
    ),
    ("require/podSecurity/privileged", Baseline, 0, privileged),
    (
        "require/podSecurity/capabilities",
        Baseline,
        0,
        capabilities,
    ),
    (
        "require/podSecurity/hostPathVolumes",
        Baseline,
        0,
        host_paths,
    ),
    ("require/podSecurity/hostPorts", Baseline, 0, host_ports),
    (
        "require/podSecurity/hostProbesAndHostLifecycle",
        Baseline,
        34,
        host_probes,
    ),
    (
        "require/podSecurity/appArmorProfile",
        Baseline,
        0,
        app_armor,
    ),
    ("require/podSecurity/seLinuxOptions", Baseline, 0, se_linux),
    ("require/podSecurity/procMount", Baseline, 0, proc_mount),
    ("require/podSecurity/seccompProfile", Baseline, 0, seccomp),
    ("require/podSecurity/sysctls", Baseline, 0, sysctls),
    (
        "require/podSecurity/restrictedVolumes",
        Restricted,
        0,
        volume_types,
    ),
    (
        "require/podSecurity/allowPrivilegeEscalation",
        Restricted,
        8,
        escalation,
    ),
    (
        "require/podSecurity/runAsNonRoot",
        Restricted,
        0,
        run_as_non_root,
    ),
    ("require/podSecurity/runAsUser", Restricted, 23, run_as_user),
];

const BASELINE_CAPABILITIES: [&str; 13] = [
    "AUDIT_WRITE",
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "MKNOD",
    "NET_BIND_SERVICE",
    "SETFCAP",
    "SETGID",
    "SETPCAP",
    "SETUID",
    "SYS_CHROOT",
];
const RESTRICTED_VOLUMES: [&str; 9] = [
    "configMap",
    "csi",
    "downwardAPI",
    "emptyDir",
    "ephemeral",
    "image",
    "persistentVolumeClaim",
    "projected",
    "secret",
];
/// Each with the version that first allowed it.
const SYSCTLS: [(&str, u32); 14] = [
    ("kernel.shm_rmid_forced", 0),
    ("net.ipv4.ip_local_port_range", 0),
    ("net.ipv4.ip_unprivileged_port_start", 0),
    ("net.ipv4.ping_group_range", 0),
    ("net.ipv4.tcp_syncookies", 0),
    ("net.ipv4.ip_local_reserved_ports", 27),
    ("net.ipv4.tcp_fin_timeout", 29),
    ("net.ipv4.tcp_keepalive_intvl", 29),
    ("net.ipv4.tcp_keepalive_probes", 29),
    ("net.ipv4.tcp_keepalive_time", 29),
    ("net.ipv4.tcp_rmem", 32),
    ("net.ipv4.tcp_wmem", 32),
    ("net.ipv4.tcp_notsent_lowat", 37),
    ("net.ipv4.tcp_slow_start_after_idle", 37),
];
const SE_LINUX_TYPES: [(&str, u32); 5] = [
    ("", 0),
    ("container_t", 0),
    ("container_init_t", 0),
    ("container_kvm_t", 0),
    ("container_engine_t", 31),
];

pub(crate) fn addresses() -> impl Iterator<Item = &'static str> {
    CONTROLS.into_iter().map(|(address, ..)| address)
}

pub(super) fn minor_version(version: Option<&str>) -> Option<u32> {
    match version {
        None | Some("latest") => Some(u32::MAX),
        Some(version) => version.strip_prefix("v1.")?.parse().ok(),
    }
}

pub(super) fn check(asked: &PodSecurity, cluster: KubeVersion, findings: &mut Findings<'_>) {
    let known = minor_version(asked.version.as_deref())
        .filter(|minor| *minor <= KubeVersion::NEWEST.minor());
    let minor = known.unwrap_or(cluster.minor());
    let standard = Standard {
        level: asked.level,
        minor,
        linux: minor < 25 || findings.spec["os"]["name"] != "windows",
        in_user_namespace: minor >= 35 && findings.spec["hostUsers"] == false,
    };

    for (address, level, since, control) in CONTROLS {
        if asked.level >= level && minor >= since {
            findings.rule = address;
            control(findings, standard);
        }
    }
}

impl Findings<'_> {
    /// Checks one securityContext field wherever it is set: on the pod, and on each container.
    fn forbid(&mut self, path: &str, fix: &str, is_bad: impl Fn(&Value) -> bool) {
        let bad = |context| {
            Some(
                path.split('.')
                    .fold(context, |parent: &Value, key| &parent[key]),
            )
            .filter(|value| !value.is_null() && is_bad(value))
        };
        if let Some(value) = bad(&self.spec["securityContext"]) {
            self.of_pod(
                format!("spec.securityContext.{path}"),
                format!("the pod sets {path} to {value}; {fix}"),
            );
        }
        for container in self.containers() {
            if let Some(value) = bad(container.security_context()) {
                self.of_container(
                    container,
                    &format!("securityContext.{path}"),
                    format_args!("sets {path} to {value}; {fix}"),
                );
            }
        }
    }

    /// Checks that each container has a field, or inherits it from the pod.
    fn demand(&mut self, key: &str, path: &str, fix: &str) {
        let inherited = !self.spec["securityContext"][key].is_null();
        for container in self
            .containers()
            .filter(|own| !inherited && own.security_context()[key].is_null())
        {
            self.of_container(
                container,
                &format!("securityContext.{path}"),
                format_args!("does not set {path}; {fix}"),
            );
        }
    }

    fn forbid_annotations(&mut self, applies: impl Fn(&str) -> bool, allowed: &[&str]) {
        for (key, value) in self.pod["metadata"]["annotations"]
            .entries()
            .filter(|(key, _)| applies(key))
        {
            if !allowed.contains(&value.text()) && !value.text().starts_with("localhost/") {
                let message = format!(
                    "the annotation {key:?} is {value}; use runtime/default or localhost/..."
                );
                self.of_pod(format!("metadata.annotations[{key:?}]"), message);
            }
        }
    }
}

fn host_process(findings: &mut Findings<'_>, _: Standard) {
    findings.forbid("windowsOptions.hostProcess", "remove it", |value| {
        value == true
    });
}

fn host_namespaces(findings: &mut Findings<'_>, _: Standard) {
    for key in ["hostNetwork", "hostPID", "hostIPC"] {
        if findings.spec[key] == true {
            findings.of_pod(
                format!("spec.{key}"),
                format!("the pod sets {key}; remove it"),
            );
        }
    }
}

fn privileged(findings: &mut Findings<'_>, _: Standard) {
    findings.forbid("privileged", "remove it", |value| value == true);
}

fn capabilities(findings: &mut Findings<'_>, standard: Standard) {
    let strict = standard.level == Restricted && standard.minor >= 22 && standard.linux;
    let allowed = if strict {
        &["NET_BIND_SERVICE"][..]
    } else {
        &BASELINE_CAPABILITIES
    };
    for container in findings.containers() {
        let own = &container.security_context()["capabilities"];
        for name in own["add"]
            .items()
            .iter()
            .filter(|name| !allowed.contains(&name.text()))
        {
            findings.of_container(
                container,
                "securityContext.capabilities.add",
                format_args!("adds the capability {name}; remove it"),
            );
        }
        if strict && !own["drop"].items().iter().any(|name| name == "ALL") {
            findings.of_container(
                container,
                "securityContext.capabilities.drop",
                "keeps default capabilities; set drop: [ALL]",
            );
        }
    }
}

fn host_paths(findings: &mut Findings<'_>, _: Standard) {
    for (index, volume) in findings.spec["volumes"].items().iter().enumerate() {
        if let Some(source) = volume.get("hostPath").filter(|source| !source.is_null()) {
            findings.of_volume(
                index,
                "hostPath",
                format_args!(
                    "mounts the node's path {}; use another kind of volume",
                    source["path"]
                ),
            );
        }
    }
}

fn volume_types(findings: &mut Findings<'_>, _: Standard) {
    for (index, volume) in findings.spec["volumes"].items().iter().enumerate() {
        // hostPath has its own control, so that one exception is enough for it.
        let allowed =
            |kind: &str| ["name", "hostPath"].contains(&kind) || RESTRICTED_VOLUMES.contains(&kind);
        for (kind, _) in volume
            .entries()
            .filter(|(kind, source)| !allowed(kind) && !source.is_null())
        {
            findings.of_volume(
                index,
                kind,
                format_args!(
                    "is of the kind {kind}; use one of {}",
                    RESTRICTED_VOLUMES.join(", ")
                ),
            );
        }
    }
}

fn host_ports(findings: &mut Findings<'_>, _: Standard) {
    for container in findings.containers() {
        for (index, port) in container.value["ports"].items().iter().enumerate() {
            if let Some(number) = port["hostPort"].as_i64().filter(|number| *number != 0) {
                findings.of_container(
                    container,
                    &format!("ports[{index}].hostPort"),
                    format_args!("uses the host port {number}; remove it, and use a Service"),
                );
            }
        }
    }
}

fn host_probes(findings: &mut Findings<'_>, _: Standard) {
    let handlers = [
        "livenessProbe",
        "readinessProbe",
        "startupProbe",
        "lifecycle.postStart",
        "lifecycle.preStop",
    ];
    for container in findings.containers() {
        for path in handlers {
            let handler = path
                .split('.')
                .fold(container.value, |parent, key| &parent[key]);
            for action in ["httpGet", "tcpSocket"]
                .into_iter()
                .filter(|action| !handler[action]["host"].text().is_empty())
            {
                let host = &handler[action]["host"];
                findings.of_container(
                    container,
                    &format!("{path}.{action}.host"),
                    format_args!("aims its {path} at {host}; remove host"),
                );
            }
        }
    }
}

fn is_unconfined(kind: &Value) -> bool {
    !["RuntimeDefault", "Localhost"].contains(&kind.text())
}

fn app_armor(findings: &mut Findings<'_>, _: Standard) {
    findings.forbid(
        "appArmorProfile.type",
        "use RuntimeDefault or Localhost",
        is_unconfined,
    );
    findings.forbid_annotations(
        |key| key.starts_with("container.apparmor.security.beta.kubernetes.io/"),
        &["", "runtime/default"],
    );
}

fn se_linux(findings: &mut Findings<'_>, standard: Standard) {
    let allowed = |kind: &Value| {
        SE_LINUX_TYPES
            .iter()
            .any(|(name, since)| kind == name && standard.minor >= *since)
    };
    findings.forbid(
        "seLinuxOptions.type",
        "remove it, or use container_t",
        |kind| !allowed(kind),
    );
    for path in ["seLinuxOptions.user", "seLinuxOptions.role"] {
        findings.forbid(path, "remove it", |value| value != "");
    }
}

fn proc_mount(findings: &mut Findings<'_>, standard: Standard) {
    if standard.in_user_namespace && standard.level != Restricted {
        return;
    }
    findings.forbid("procMount", "remove it", |value| value != "Default");
}

fn seccomp(findings: &mut Findings<'_>, standard: Standard) {
    const FIX: &str = "use RuntimeDefault or Localhost";
    if standard.minor < 19 {
        let names: Vec<&str> = findings
            .containers()
            .map(|container: Container<'_>| container.name())
            .collect();
        let applies = |key: &str| {
            key == "seccomp.security.alpha.kubernetes.io/pod"
                || key
                    .strip_prefix("container.seccomp.security.alpha.kubernetes.io/")
                    .is_some_and(|name| names.contains(&name))
        };
        return findings.forbid_annotations(applies, &["runtime/default", "docker/default"]);
    }
    findings.forbid("seccompProfile.type", FIX, is_unconfined);
    if standard.level == Restricted && standard.linux {
        findings.demand("seccompProfile", "seccompProfile.type", FIX);
    }
}

fn sysctls(findings: &mut Findings<'_>, standard: Standard) {
    for (index, sysctl) in findings.spec["securityContext"]["sysctls"]
        .items()
        .iter()
        .enumerate()
    {
        if !SYSCTLS
            .iter()
            .any(|(name, since)| sysctl["name"] == *name && standard.minor >= *since)
        {
            findings.of_pod(
                format!("spec.securityContext.sysctls[{index}]"),
                format!("the sysctl {} is not a safe one; remove it", sysctl["name"]),
            );
        }
    }
}

fn escalation(findings: &mut Findings<'_>, standard: Standard) {
    for container in findings
        .containers()
        .filter(|own| standard.linux && own.security_context()["allowPrivilegeEscalation"] != false)
    {
        findings.of_container(
            container,
            "securityContext.allowPrivilegeEscalation",
            "may gain privileges; set allowPrivilegeEscalation: false",
        );
    }
}

fn run_as_non_root(findings: &mut Findings<'_>, standard: Standard) {
    if standard.in_user_namespace {
        return;
    }
    findings.forbid("runAsNonRoot", "set it to true", |value| value == false);
    findings.demand(
        "runAsNonRoot",
        "runAsNonRoot",
        "set it to true, there or on the pod",
    );
}

fn run_as_user(findings: &mut Findings<'_>, standard: Standard) {
    if standard.in_user_namespace {
        return;
    }
    findings.forbid("runAsUser", "choose a user other than root", |value| {
        value == 0
    });
}
