//! The cluster that kubectl would talk to.

use std::{path::PathBuf, time::Duration};

use anyhow::Context;
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};

use crate::session::Session;

#[derive(clap::Args)]
pub struct Flags {
    /// A kubeconfig file [default: $KUBECONFIG, then ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// A context in the kubeconfig
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// The namespace of objects that name none [default: the context's; offline, "default"]
    #[arg(long, short, global = true)]
    namespace: Option<String>,
}

impl Flags {
    pub fn offline_namespace(&self) -> String {
        self.namespace.clone().unwrap_or_else(|| "default".to_owned())
    }

    pub fn connected<T>(&self, work: impl AsyncFnOnce(Session) -> anyhow::Result<T>) -> anyhow::Result<T> {
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            let file = self.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from);
            let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
            let mut config =
                Config::from_custom_kubeconfig(file.context("cannot read the kubeconfig")?, &options)
                    .await
                    .context("bad kubeconfig")?;
            (config.default_retry, config.read_timeout) = (false, Some(Duration::from_secs(60)));
            let namespace = self.namespace.clone().unwrap_or_else(|| config.default_namespace.clone());
            work(Session { client: Client::try_from(config)?, namespace }).await
        })
    }
}
