//! The Pod Security Standards, control by control and version by version.

use serde_json::{Value, json};
use windlass_api::{
    decode::{FieldError, suggest},
    field_path::FieldPath,
    json::Lenient,
    v1alpha1::{
        AdmissionPolicySpec,
        SecurityLevel::{self, Baseline, Restricted},
    },
    version::KubeVersion,
};

use crate::{
    Facts,
    findings::Findings,
    part::{Interest, Part},
};

/// The level asked for, and the minor version of Kubernetes whose standard applies.
#[derive(Clone, Copy)]
struct Standard {
    level: SecurityLevel,
    minor: u32,
    /// From 1.25, a Windows pod is spared the restricted controls that only Linux has.
    is_linux: bool,
    /// From 1.35, a pod in a user namespace may be root there.
    in_user_namespace: bool,
    /// Whether the control `hostPathVolumes` is checked too.
    checks_host_paths: bool,
}

struct Control {
    address: &'static str,
    /// The lowest level that has this control.
    level: SecurityLevel,
    /// The first minor version that has it.
    since: u32,
    check: fn(&mut Findings<'_>, Standard),
}

impl Control {
    fn name(&self) -> &'static str {
        self.address.trim_start_matches("require/podSecurity/")
    }
}

const HOST_PATH_VOLUMES: &str = "require/podSecurity/hostPathVolumes";

const CONTROLS: [Control; 16] = [
    Control {
        address: "require/podSecurity/windowsHostProcess",
        level: Baseline,
        since: 0,
        check: host_process,
    },
    Control {
        address: "require/podSecurity/hostNamespaces",
        level: Baseline,
        since: 0,
        check: host_namespaces,
    },
    Control {
        address: "require/podSecurity/privileged",
        level: Baseline,
        since: 0,
        check: privileged,
    },
    Control {
        address: "require/podSecurity/capabilities",
        level: Baseline,
        since: 0,
        check: capabilities,
    },
    Control {
        address: HOST_PATH_VOLUMES,
        level: Baseline,
        since: 0,
        check: host_paths,
    },
    Control {
        address: "require/podSecurity/hostPorts",
        level: Baseline,
        since: 0,
        check: host_ports,
    },
    Control {
        address: "require/podSecurity/hostProbesAndHostLifecycle",
        level: Baseline,
        since: 34,
        check: host_probes,
    },
    Control {
        address: "require/podSecurity/appArmorProfile",
        level: Baseline,
        since: 0,
        check: app_armor,
    },
    Control {
        address: "require/podSecurity/seLinuxOptions",
        level: Baseline,
        since: 0,
        check: se_linux,
    },
    Control {
        address: "require/podSecurity/procMount",
        level: Baseline,
        since: 0,
        check: proc_mount,
    },
    Control {
        address: "require/podSecurity/seccompProfile",
        level: Baseline,
        since: 0,
        check: seccomp,
    },
    Control {
        address: "require/podSecurity/sysctls",
        level: Baseline,
        since: 0,
        check: sysctls,
    },
    Control {
        address: "require/podSecurity/restrictedVolumes",
        level: Restricted,
        since: 0,
        check: volume_types,
    },
    Control {
        address: "require/podSecurity/allowPrivilegeEscalation",
        level: Restricted,
        since: 8,
        check: escalation,
    },
    Control {
        address: "require/podSecurity/runAsNonRoot",
        level: Restricted,
        since: 0,
        check: run_as_non_root,
    },
    Control {
        address: "require/podSecurity/runAsUser",
        level: Restricted,
        since: 23,
        check: run_as_user,
    },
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
/// The safe sysctls, each with the minor version that first allowed it.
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
/// The allowed SELinux types, each with the minor version that first allowed it.
const SE_LINUX_TYPES: [(&str, u32); 5] = [
    ("", 0),
    ("container_t", 0),
    ("container_init_t", 0),
    ("container_kvm_t", 0),
    ("container_engine_t", 31),
];

const ADDRESSES: [&str; CONTROLS.len()] = {
    let mut addresses = [""; CONTROLS.len()];
    let mut index = 0;
    while index < CONTROLS.len() {
        addresses[index] = CONTROLS[index].address;
        index += 1;
    }
    addresses
};

#[derive(Debug)]
pub(super) struct RequirePodSecurity {
    level: SecurityLevel,
    /// Without a minor version that we know, the cluster's own applies.
    minor: Option<u32>,
    /// The addresses of the controls that the policy names. They apply in every version.
    named: Vec<&'static str>,
    /// Whether every control of the level applies.
    is_whole_level: bool,
}

/// The addresses of the controls in `names`. One that is above `level` is a fault, and is kept.
fn named_controls(
    names: &[String],
    level: SecurityLevel,
    faults: &mut Vec<FieldError>,
) -> Vec<&'static str> {
    let mut addresses = Vec::new();
    for (index, name) in names.iter().enumerate() {
        let field = format!("require.podSecurity.controls[{index}]");
        let Some(control) = CONTROLS.iter().find(|control| control.name() == name) else {
            let advice = suggest(name, CONTROLS.iter().map(Control::name));
            let message = format!("there is no control {name:?}; {advice}");
            faults.push(FieldError::new(field, message));
            continue;
        };

        if control.level > level {
            let needed = json!(control.level);
            let message =
                format!("{name} is above this level; set the level to {needed}, or remove it");
            faults.push(FieldError::new(field, message));
        }
        addresses.push(control.address);
    }
    addresses
}

impl Part for RequirePodSecurity {
    const ADDRESSES: &[&str] = &ADDRESSES;
    const CHECKS: &[Interest] = Interest::POD_WRITES;

    fn compile(spec: &mut AdmissionPolicySpec, faults: &mut Vec<FieldError>) -> Option<Self> {
        let written = spec.require.pod_security.take()?;

        let mut minor = None;
        if let Some(version) = written.version.as_deref()
            && version != "latest"
        {
            minor = version
                .strip_prefix("v1.")
                .and_then(|minor| minor.parse().ok());
            if minor.is_none() {
                let fix = "is no version; give latest, or one such as v1.33";
                faults.push(FieldError::new("require.podSecurity.version", fix));
            }
        }

        // Nobody knows which control a faulty name stood for, so the whole level stays in force.
        let earlier_faults = faults.len();
        let named = named_controls(&written.controls, written.level, faults);
        let is_whole_level = named.is_empty() || faults.len() > earlier_faults;

        Some(Self {
            named,
            is_whole_level,
            level: written.level,
            minor: minor.filter(|minor| *minor <= KubeVersion::NEWEST.minor()),
        })
    }

    fn check_pod(&self, findings: &mut Findings<'_>, facts: &Facts<'_>) {
        let minor = self.minor.unwrap_or(facts.version.minor());
        let standard = Standard {
            level: self.level,
            minor,
            is_linux: minor < 25 || findings.spec["os"]["name"] != "windows",
            in_user_namespace: minor >= 35 && findings.spec["hostUsers"] == false,
            checks_host_paths: (self.is_whole_level && self.level >= Baseline)
                || self.named.contains(&HOST_PATH_VOLUMES),
        };

        for control in CONTROLS {
            let is_in_level = self.level >= control.level && minor >= control.since;
            if (self.is_whole_level && is_in_level) || self.named.contains(&control.address) {
                findings.begin(control.address);
                (control.check)(findings, standard);
            }
        }
    }
}

/// The value at a path with dots, or null.
fn at<'a>(root: &'a Value, path: &str) -> &'a Value {
    path.split('.').fold(root, |parent, key| &parent[key])
}

impl Findings<'_> {
    /// Checks one securityContext field wherever it is set: on the pod, and on each container.
    fn forbid(&mut self, path: &'static str, fix: &str, is_bad: impl Fn(&Value) -> bool) {
        let is_forbidden = |value: &Value| !value.is_null() && is_bad(value);

        let value = at(&self.spec["securityContext"], path);
        if is_forbidden(value) {
            self.of_pod(
                FieldPath::from("spec.securityContext").join(path),
                format!("the pod sets {path} to {value}; {fix}"),
            );
        }

        for container in self.containers() {
            let value = at(container.security_context(), path);
            if is_forbidden(value) {
                self.of_container(
                    container,
                    FieldPath::from("securityContext").join(path),
                    format_args!("sets {path} to {value}; {fix}"),
                );
            }
        }
    }

    /// Checks that each container has a field, or inherits it from the pod.
    fn demand(&mut self, key: &str, path: &'static str, fix: &str) {
        if !self.spec["securityContext"][key].is_null() {
            return;
        }

        for container in self.containers() {
            if container.security_context()[key].is_null() {
                self.of_container(
                    container,
                    FieldPath::from("securityContext").join(path),
                    format_args!("does not set {path}; {fix}"),
                );
            }
        }
    }

    fn forbid_annotations(&mut self, applies: impl Fn(&str) -> bool, allowed: &[&str]) {
        for (key, value) in self.pod["metadata"]["annotations"].entries() {
            let profile = value.text();
            if applies(key) && !allowed.contains(&profile) && !profile.starts_with("localhost/") {
                let message = format!(
                    "the annotation {key:?} is {value}; use runtime/default or localhost/..."
                );
                self.of_pod(FieldPath::from("metadata.annotations").key(key), message);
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
                FieldPath::from("spec").join(key),
                format!("the pod sets {key}; remove it"),
            );
        }
    }
}

fn privileged(findings: &mut Findings<'_>, _: Standard) {
    findings.forbid("privileged", "remove it", |value| value == true);
}

fn capabilities(findings: &mut Findings<'_>, standard: Standard) {
    let strict = standard.level == Restricted && standard.minor >= 22 && standard.is_linux;
    let allowed = if strict {
        &["NET_BIND_SERVICE"][..]
    } else {
        &BASELINE_CAPABILITIES
    };

    for container in findings.containers() {
        let capabilities = &container.security_context()["capabilities"];
        for name in capabilities["add"].items() {
            if !allowed.contains(&name.text()) {
                findings.of_container(
                    container,
                    "securityContext.capabilities.add",
                    format_args!("adds the capability {name}; remove it"),
                );
            }
        }

        let dropped = capabilities["drop"].items();
        if strict && !dropped.iter().any(|name| name == "ALL") {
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
        let source = &volume["hostPath"];
        if !source.is_null() {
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

fn volume_types(findings: &mut Findings<'_>, standard: Standard) {
    for (index, volume) in findings.spec["volumes"].items().iter().enumerate() {
        // hostPath is left to its own control, if that is checked, so that one exception is enough.
        let allowed = |kind: &str| match kind {
            "name" => true,
            "hostPath" => standard.checks_host_paths,
            _ => RESTRICTED_VOLUMES.contains(&kind),
        };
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
                    FieldPath::from("ports").index(index).join("hostPort"),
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
            let handler = at(container.value, path);
            for action in ["httpGet", "tcpSocket"] {
                let host = &handler[action]["host"];
                if host.text().is_empty() {
                    continue;
                }

                findings.of_container(
                    container,
                    FieldPath::from(path).join(action).join("host"),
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

    // Before 1.19, a profile was set by an annotation.
    if standard.minor < 19 {
        let names: Vec<&str> = findings
            .containers()
            .map(|container| container.name())
            .collect();
        let applies = |key: &str| {
            key == "seccomp.security.alpha.kubernetes.io/pod"
                || key
                    .strip_prefix("container.seccomp.security.alpha.kubernetes.io/")
                    .is_some_and(|name| names.contains(&name))
        };
        findings.forbid_annotations(applies, &["runtime/default", "docker/default"]);
        return;
    }

    findings.forbid("seccompProfile.type", FIX, is_unconfined);
    if standard.level == Restricted && standard.is_linux {
        findings.demand("seccompProfile", "seccompProfile.type", FIX);
    }
}

fn sysctls(findings: &mut Findings<'_>, standard: Standard) {
    let sysctls = findings.spec["securityContext"]["sysctls"].items();
    for (index, sysctl) in sysctls.iter().enumerate() {
        let is_safe = SYSCTLS
            .iter()
            .any(|(name, since)| sysctl["name"] == *name && standard.minor >= *since);
        if !is_safe {
            findings.of_pod(
                FieldPath::from("spec.securityContext.sysctls").index(index),
                format!("the sysctl {} is not a safe one; remove it", sysctl["name"]),
            );
        }
    }
}

fn escalation(findings: &mut Findings<'_>, standard: Standard) {
    if !standard.is_linux {
        return;
    }

    for container in findings.containers() {
        if container.security_context()["allowPrivilegeEscalation"] != false {
            findings.of_container(
                container,
                "securityContext.allowPrivilegeEscalation",
                "may gain privileges; set allowPrivilegeEscalation: false",
            );
        }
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
