//! The configuration file, and what it means for the server around the engine.

use std::path::Path;

use anyhow::ensure;
use windlass_placement::{Config, Custom};
use windlass_service::{Flags, lease};

const OWN_LEASE: &str = "windlass-scheduler";
const STOCK_LEASE: (&str, &str) = ("kube-system", "kube-scheduler");

/// Also fills in the flags that the file has values for.
pub fn load(
    path: Option<&Path>,
    replaces_default: bool,
    custom: &[Custom],
    flags: &mut Flags,
) -> anyhow::Result<Config> {
    let Some(path) = path else {
        return Ok(Config::standard()?);
    };
    let config = read(path, replaces_default, custom)?;
    let client = &config.client_connection;
    flags.kubeconfig = flags
        .kubeconfig
        .take()
        .or(Some(client.kubeconfig.clone()).filter(|path| !path.as_os_str().is_empty()));
    flags.kube_api_qps = flags
        .kube_api_qps
        .or((client.qps != 0.0).then_some(client.qps.max(0.0)));
    flags.kube_api_burst = flags
        .kube_api_burst
        .or(Some(client.burst).filter(|burst| *burst > 0));
    Ok(config)
}

fn read(path: &Path, replaces_default: bool, custom: &[Custom]) -> anyhow::Result<Config> {
    const ADVICE: &str = "choose another name, or pass --replace-default-scheduler";
    let (config, file) = (Config::from_file(path, custom)?, path.display());
    ensure!(
        replaces_default
            || config
                .profile_names()
                .all(|name| name != "default-scheduler"),
        "{file}: profiles.schedulerName: default-scheduler is kube-scheduler's, and both would place its pods; {ADVICE}"
    );
    ensure!(
        replaces_default
            || election(&config, "")
                .is_none_or(|lease| (&*lease.namespace, &*lease.name) != STOCK_LEASE),
        "{file}: leaderElection.resourceName: holding kube-scheduler's Lease would stop kube-scheduler; {ADVICE}"
    );
    Ok(config)
}

pub fn election(config: &Config, own_namespace: &str) -> Option<lease::Settings> {
    let given = &config.leader_election;
    let name = if given.resource_name.is_empty() {
        OWN_LEASE
    } else {
        &given.resource_name
    };
    let home = if name == STOCK_LEASE.1 {
        STOCK_LEASE.0
    } else {
        own_namespace
    };
    given.leader_elect.then(|| lease::Settings {
        name: name.to_owned(),
        namespace: if given.resource_namespace.is_empty() {
            home
        } else {
            &given.resource_namespace
        }
        .to_owned(),
        lease_duration: given.lease_duration,
        renew_deadline: given.renew_deadline,
        retry_period: given.retry_period,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kube_schedulers_name_and_lease_need_the_flag() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for (body, field) in [
            (
                "profiles: [{schedulerName: default-scheduler}]",
                "profiles.schedulerName",
            ),
            (
                "leaderElection: {resourceName: kube-scheduler}",
                "leaderElection.resourceName",
            ),
            (
                "leaderElection: {resourceName: kube-scheduler, resourceNamespace: kube-system}",
                "leaderElection.resourceName",
            ),
        ] {
            let head =
                "apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\n";
            std::fs::write(&file, format!("{head}{body}")).unwrap();
            assert!(
                read(file.path(), false, &[])
                    .err()
                    .unwrap()
                    .to_string()
                    .contains(field)
            );
            assert!(read(file.path(), true, &[]).is_ok());
        }
    }
}
