//! Pods near the borders of the Pod Security levels.

use serde_json::{Value, json};
use windlass_api::json::Lenient;

use super::Dice;
use crate::{merged, yaml};

/// For a pod's or a container's securityContext.
const EITHER: &[&str] = &[
    "runAsNonRoot: true",
    "runAsNonRoot: false",
    "runAsNonRoot: null",
    "runAsUser: 0",
    "runAsUser: 1000",
    "seccompProfile: null",
    "seccompProfile: {type: Unconfined}",
    "seccompProfile: {type: RuntimeDefault}",
    "seccompProfile: {type: Localhost, localhostProfile: audit.json}",
    "appArmorProfile: {type: Unconfined}",
    "appArmorProfile: {type: RuntimeDefault}",
    "appArmorProfile: {type: Localhost, localhostProfile: strict}",
    "seLinuxOptions: {type: container_t}",
    "seLinuxOptions: {type: container_init_t, level: 's0:c1'}",
    "seLinuxOptions: {type: container_engine_t}",
    "seLinuxOptions: {type: spc_t}",
    "seLinuxOptions: {user: system_u}",
    "seLinuxOptions: {role: system_r}",
    "windowsOptions: {hostProcess: false}",
];

const CONTAINER: &[&str] = &[
    "securityContext: null",
    "securityContext: {privileged: true, allowPrivilegeEscalation: null}",
    "securityContext: {privileged: false}",
    "securityContext: {allowPrivilegeEscalation: true}",
    "securityContext: {allowPrivilegeEscalation: null}",
    "securityContext: {capabilities: null}",
    "securityContext: {capabilities: {drop: [all]}}",
    "securityContext: {capabilities: {drop: [NET_RAW]}}",
    "securityContext: {capabilities: {add: [NET_BIND_SERVICE]}}",
    "securityContext: {capabilities: {add: [CHOWN, SYS_CHROOT]}}",
    "securityContext: {capabilities: {add: [NET_RAW]}}",
    "securityContext: {capabilities: {add: [CAP_CHOWN]}}",
    "securityContext: {procMount: Unmasked}",
    "securityContext: {procMount: Default}",
    "ports: [{containerPort: 80}]",
    "ports: [{containerPort: 80, hostPort: 80}]",
    "ports: [{containerPort: 80, hostPort: 0}]",
    "livenessProbe: {httpGet: {port: 80, host: example.test}}",
    "readinessProbe: {tcpSocket: {port: 80, host: 127.0.0.1}}",
    "startupProbe: {httpGet: {port: 80}}",
    "lifecycle: {preStop: {httpGet: {port: 80, host: example.test}}}",
    "lifecycle: {postStart: {tcpSocket: {port: 80, host: example.test}}}",
];

const POD: &[&str] = &[
    "spec: {hostNetwork: true}",
    "spec: {hostPID: true}",
    "spec: {hostIPC: true}",
    "spec: {hostUsers: false}",
    "spec: {hostUsers: false}",
    "spec: {hostNetwork: true, securityContext: {windowsOptions: {hostProcess: true}}}",
    "spec: {os: {name: linux}}",
    "spec: {volumes: [{name: v, hostPath: {path: /}}]}",
    "spec: {volumes: [{name: v, nfs: {server: a, path: /}}]}",
    "spec: {volumes: [{name: v, gitRepo: {repository: a}}]}",
    "spec: {volumes: [{name: v}, {name: w, configMap: {name: a}}, \
       {name: x, csi: {driver: a.test}}]}",
    "spec: {volumes: [{name: v, persistentVolumeClaim: {claimName: a}}, \
       {name: w, secret: {secretName: a}}]}",
    "spec: {securityContext: {sysctls: [{name: kernel.shm_rmid_forced, value: '0'}]}}",
    "spec: {securityContext: {sysctls: [{name: kernel.msgmax, value: '1'}]}}",
    "spec: {securityContext: {sysctls: [{name: net.ipv4.ip_unprivileged_port_start, value: '1'}]}}",
    "spec: {securityContext: {sysctls: [{name: net.ipv4.ip_local_reserved_ports, value: '1'}]}}",
    "spec: {securityContext: {sysctls: [{name: net.ipv4.tcp_keepalive_time, value: '1'}]}}",
    "spec: {securityContext: {sysctls: [{name: net.ipv4.tcp_rmem, value: '1'}]}}",
    "metadata: {annotations: {container.apparmor.security.beta.kubernetes.io/c0: unconfined}}",
    "metadata: {annotations: {container.apparmor.security.beta.kubernetes.io/c0: localhost/a}}",
    "metadata: {annotations: {seccomp.security.alpha.kubernetes.io/pod: unconfined}}",
    "metadata: {annotations: {container.seccomp.security.alpha.kubernetes.io/c0: runtime/default}}",
];

/// A restricted pod with up to three changes. A few come out invalid.
pub fn pod(dice: &mut Dice, namespace: &str) -> Value {
    let (pod_level, container_level) = match dice.0.u8(..10) {
        0 => (
            "{os: {name: windows}, securityContext: {runAsNonRoot: true}}",
            "{}",
        ),
        1..4 => (
            "{}",
            "{runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}, \
             allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}",
        ),
        _ => (
            "{securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}}",
            "{allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}",
        ),
    };
    let container = |name: String| {
        json!({
            "name": name,
            "image": "app:1",
            "securityContext": yaml(container_level),
        })
    };

    let mut spec = yaml(pod_level);
    spec["containers"] = dice.several(1, 2, |_, index| container(format!("c{index}")));
    spec["initContainers"] = dice.several(0, 1, |_, index| {
        merged(
            container(format!("i{index}")),
            &json!({"restartPolicy": "Always"}),
        )
    });
    let mut pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "p", "namespace": namespace},
        "spec": spec,
    });

    for _ in 0..dice.0.u8(..4) {
        let list = if pod["spec"]["initContainers"].items().is_empty() || dice.chance(60) {
            "containers"
        } else {
            "initContainers"
        };
        let index = dice.0.usize(..pod["spec"][list].items().len());
        let (target, change) = match dice.0.u8(..8) {
            0..2 => (&mut pod, dice.pick_yaml(POD)),
            2 | 3 => (
                &mut pod["spec"],
                json!({"securityContext": dice.pick_yaml(EITHER)}),
            ),
            4 => (
                &mut pod["spec"][list][index],
                json!({"securityContext": dice.pick_yaml(EITHER)}),
            ),
            _ => (&mut pod["spec"][list][index], dice.pick_yaml(CONTAINER)),
        };
        json_patch::merge(target, &change);
    }
    pod
}
