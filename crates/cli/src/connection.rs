//! The cluster that kubectl would talk to.

use std::{path::PathBuf, time::Duration};

use anyhow::Context;
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use serde_json::{Value, json};

use crate::session::Session;

#[derive(clap::Args)]
pub struct Flags {
    /// A kubeconfig file [default: $KUBECONFIG, then ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// A context in the kubeconfig
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// A user or service account to act as
    #[arg(long = "as", global = true, value_name = "USER")]
    as_user: Option<String>,
    /// A group to act as; repeat it for more
    #[arg(long, global = true, value_name = "GROUP", requires = "as_user")]
    as_group: Vec<String>,
    /// The namespace of objects that name none [default: the context's; offline, "default"]
    #[arg(long, short, global = true)]
    namespace: Option<String>,
}

impl Flags {
    /// As in kubectl, an empty one is none.
    fn namespace_or(&self, otherwise: &str) -> String {
        self.namespace.as_deref().filter(|own| !own.is_empty()).unwrap_or(otherwise).to_owned()
    }

    pub fn offline_namespace(&self) -> String {
        self.namespace_or("default")
    }

    /// The `userInfo` that the API server would make of `--as` and `--as-group`.
    pub fn offline_caller(&self) -> Option<Value> {
        let user = self.as_user.as_ref()?;
        let mut groups = self.as_group.clone();
        let account = user.strip_prefix("system:serviceaccount:").and_then(|account| account.split_once(':'));
        if let Some((namespace, _)) = account
            && groups.is_empty()
        {
            groups = vec!["system:serviceaccounts".to_owned(), format!("system:serviceaccounts:{namespace}")];
        }
        groups.push(
            if user == "system:anonymous" { "system:unauthenticated" } else { "system:authenticated" }
                .to_owned(),
        );
        Some(json!({"username": user, "groups": groups}))
    }

    async fn config(&self) -> anyhow::Result<Config> {
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        match self.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from) {
            Err(_)
                if self.kubeconfig.is_none()
                    && self.context.is_none()
                    && std::env::var_os("KUBECONFIG").is_none()
                    && let Ok(config) = Config::incluster() =>
            {
                Ok(config)
            }
            file => Config::from_custom_kubeconfig(file.context("cannot read the kubeconfig")?, &options)
                .await
                .context("bad kubeconfig"),
        }
    }

    pub fn connected<T>(&self, work: impl AsyncFnOnce(Session) -> anyhow::Result<T>) -> anyhow::Result<T> {
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            let mut config = self.config().await?;
            (config.default_retry, config.read_timeout) = (false, Some(Duration::from_secs(60)));
            if self.as_user.is_some() {
                config.auth_info.impersonate.clone_from(&self.as_user);
                config.auth_info.impersonate_groups = Some(self.as_group.clone());
            }
            // The API server takes the field manager's name from this.
            config.headers.push((
                "user-agent".parse()?,
                concat!("kubectl-windlass/", env!("CARGO_PKG_VERSION")).parse()?,
            ));
            let namespace = self.namespace_or(&config.default_namespace);
            work(Session { client: Client::try_from(config)?, namespace }).await
        })
    }
}
