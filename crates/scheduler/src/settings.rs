//! The configuration file, and what it means for the server around the engine.

use std::path::Path;

use anyhow::ensure;
use windlass_api::scheduler_process::{LeaderElection, ProcessSettings};
use windlass_placement::{Config, Custom, config::ConfigFile};
use windlass_server::{Flags, lease};

const DEFAULT_LEASE_NAME: &str = "windlass-scheduler";

// kube-scheduler uses these names.
const STOCK_PROFILE: &str = "default-scheduler";
const STOCK_LEASE_NAME: &str = "kube-scheduler";
const STOCK_LEASE_NAMESPACE: &str = "kube-system";

pub struct Settings {
    pub config: Config,
    pub process: ProcessSettings,
}

/// Reads the configuration, and fills in the unset flags that it has values for.
pub fn load(
    path: Option<&Path>,
    replaces_default: bool,
    custom: &[Custom],
    flags: &mut Flags,
) -> anyhow::Result<Settings> {
    let Some(path) = path else {
        return Ok(Settings {
            config: Config::standard()?,
            process: ProcessSettings::default(),
        });
    };
    let settings = read(path, replaces_default, custom)?;

    // As in kube-scheduler's configuration, an empty or zero value is an unset one.
    let connection = &settings.process.client_connection;
    if flags.kubeconfig.is_none() && !connection.kubeconfig.as_os_str().is_empty() {
        flags.kubeconfig = Some(connection.kubeconfig.clone());
    }
    if flags.kube_api_qps.is_none() && connection.qps != 0.0 {
        flags.kube_api_qps = Some(connection.qps.max(0.0));
    }
    if flags.kube_api_burst.is_none() && connection.burst > 0 {
        flags.kube_api_burst = Some(connection.burst);
    }

    Ok(settings)
}

fn read(path: &Path, replaces_default: bool, custom: &[Custom]) -> anyhow::Result<Settings> {
    const ADVICE: &str = "choose another name, or pass --replace-default-scheduler";

    let config_file = ConfigFile::open(path)?;
    let config = config_file.read(|documents| Config::from_documents(documents, custom))?;
    // The engine has refused a file that does not hold exactly one object.
    let process = config_file.read(|documents| ProcessSettings::read(&documents[0].object))?;
    let settings = Settings { config, process };
    if replaces_default {
        return Ok(settings);
    }

    let file = path.display();
    let has_stock_profile = settings
        .config
        .profile_names()
        .any(|name| name == STOCK_PROFILE);
    ensure!(
        !has_stock_profile,
        "{file}: profiles.schedulerName: default-scheduler is kube-scheduler's, \
         and both would place its pods; {ADVICE}"
    );

    let has_stock_lease = election(&settings.process.leader_election, "").is_some_and(|lease| {
        lease.namespace == STOCK_LEASE_NAMESPACE && lease.name == STOCK_LEASE_NAME
    });
    ensure!(
        !has_stock_lease,
        "{file}: leaderElection.resourceName: \
         holding kube-scheduler's Lease would stop kube-scheduler; {ADVICE}"
    );

    Ok(settings)
}

/// Returns `None` if the configuration turns leader election off.
pub fn election(given: &LeaderElection, server_namespace: &str) -> Option<lease::Settings> {
    if !given.leader_elect {
        return None;
    }

    let name = if given.resource_name.is_empty() {
        DEFAULT_LEASE_NAME
    } else {
        &given.resource_name
    };
    let namespace: &str = if !given.resource_namespace.is_empty() {
        &given.resource_namespace
    } else if name == STOCK_LEASE_NAME {
        STOCK_LEASE_NAMESPACE
    } else {
        server_namespace
    };

    Some(lease::Settings {
        name: name.to_owned(),
        namespace: namespace.to_owned(),
        lease_duration: given.lease_duration,
        renew_deadline: given.renew_deadline,
        retry_period: given.retry_period,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file_with(body: &str) -> tempfile::NamedTempFile {
        let head = "apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\n";
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, format!("{head}{body}")).unwrap();
        file
    }

    fn assert_needs_flag(body: &str, field: &str) {
        let file = file_with(body);

        let error = read(file.path(), false, &[]).err().unwrap();
        assert!(error.to_string().contains(field));
        assert!(read(file.path(), true, &[]).is_ok());
    }

    #[test]
    fn the_connection_and_the_lease_come_from_the_file() {
        let file = file_with("clientConnection: {burst: 7}\nleaderElection: {resourceName: ours}");
        let Settings { process, .. } = read(file.path(), false, &[]).unwrap();

        assert_eq!(process.client_connection.burst, 7);
        let lease = election(&process.leader_election, "home").unwrap();
        assert_eq!((&*lease.namespace, &*lease.name), ("home", "ours"));
    }

    #[test]
    fn a_mistake_in_them_is_named_with_its_line() {
        let file = file_with("clientConnection:\n  qps: 5\n  bursts: 7");
        let error = read(file.path(), false, &[]).err().unwrap().to_string();
        assert!(
            error.contains(":5: clientConnection.bursts: unknown field"),
            "{error}"
        );
    }

    #[test]
    fn kube_schedulers_name_and_lease_need_the_flag() {
        assert_needs_flag(
            "profiles: [{schedulerName: default-scheduler}]",
            "profiles.schedulerName",
        );
        assert_needs_flag(
            "leaderElection: {resourceName: kube-scheduler}",
            "leaderElection.resourceName",
        );
        assert_needs_flag(
            "leaderElection: {resourceName: kube-scheduler, resourceNamespace: kube-system}",
            "leaderElection.resourceName",
        );
    }
}
