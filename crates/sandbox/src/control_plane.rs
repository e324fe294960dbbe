//! etcd and the stock Kubernetes programs.

use std::{
    net::{TcpListener, TcpStream},
    time::Duration,
};

use anyhow::{Context, bail};
use futures::{FutureExt, future::select_all};
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use serde_json::Value;
use tokio::{
    process::Child,
    signal::unix::{SignalKind, signal},
};
use windlass_service::rest::Url;

use crate::{Part, credentials::Credentials, process::Places};

const STARTUP: Duration = Duration::from_secs(120);

pub struct ControlPlane {
    /// Acts as the nodes.
    pub client: Client,
    pub credentials: Credentials,
    places: Places,
    /// Each with its arguments.
    children: Vec<(&'static str, String, Child)>,
}

/// Polls until `holds` does.
pub async fn until(what: &str, holds: impl AsyncFn() -> bool) -> anyhow::Result<()> {
    let poll = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    tokio::time::timeout(STARTUP, poll)
        .await
        .with_context(|| format!("waited in vain for {what}"))
}

/// Until pods can be created.
pub async fn await_controllers(client: &Client) -> anyhow::Result<()> {
    let account = Url::new("v1", "serviceaccounts", "default").join("default");
    until("kube-controller-manager", async || {
        matches!(account.clone().get::<Value>(client).await, Ok(Some(_)))
    })
    .await
}

/// A connection that we close first leaves it in TIME_WAIT, which keeps it from other programs until ours listens.
fn reserve_port() -> std::io::Result<u16> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let _caller = TcpStream::connect(listener.local_addr()?)?;
    Ok(listener.accept()?.0.local_addr()?.port())
}

impl ControlPlane {
    pub async fn start(places: &Places, without: &[Part], gates: &str) -> anyhow::Result<Self> {
        let url = || reserve_port().map(|port| format!("http://127.0.0.1:{port}"));
        let (etcd, peer, port) = (url()?, url()?, reserve_port()?);
        let credentials = Credentials::write(&places.home, port)?;
        let file = Kubeconfig::read_from(places.home.join("kubelet.kubeconfig"))?;
        let mut config =
            Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?;
        config.default_retry = false;
        let mut plane = Self {
            client: Client::try_from(config)?,
            credentials,
            places: places.clone(),
            children: Vec::new(),
        };
        plane.spawn(
            "etcd",
            &format!(
                "--data-dir=etcd --unsafe-no-fsync --listen-client-urls={etcd} --advertise-client-urls={etcd} \
                 --listen-peer-urls={peer} --initial-advertise-peer-urls={peer} --initial-cluster=default={peer}"
            ),
        )?;
        plane.spawn(
            "kube-apiserver",
            &format!(
                "--etcd-servers={etcd} --secure-port={port} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 \
                 --tls-cert-file=server.crt --tls-private-key-file=server.key --endpoint-reconciler-type=none \
                 --token-auth-file=tokens.csv --authorization-mode=RBAC --allow-privileged \
                 --service-account-key-file=sa.pub --service-account-signing-key-file=sa.key \
                 --service-account-issuer=https://kubernetes.default.svc --service-cluster-ip-range=127.96.0.0/16 \
                 --egress-selector-config-file=egress.json --feature-gates={gates}"
            ),
        )?;
        let client = plane.client.clone();
        let is_ready = async || {
            let Ok(request) = kube::core::Request::new("").get("readyz", &Default::default())
            else {
                return false;
            };
            client.request_text(request).await.is_ok()
        };
        tokio::select! {
            ready = until("kube-apiserver", is_ready) => ready?,
            failed = plane.failure() => failed?,
        }
        let common = format!(
            "--leader-elect=false --secure-port=0 --kube-api-qps=500 --kube-api-burst=1000 --feature-gates={gates}"
        );
        if !without.contains(&Part::KubeControllerManager) {
            plane.spawn(
                "kube-controller-manager",
                &format!(
                    "{common} --kubeconfig=kube-controller-manager.kubeconfig --use-service-account-credentials \
                     --service-account-private-key-file=sa.key --root-ca-file=ca.crt --flex-volume-plugin-dir=flex \
                     --node-monitor-period=1s"
                ),
            )?;
        }
        if !without.contains(&Part::KubeScheduler) {
            plane.spawn(
                "kube-scheduler",
                &format!("{common} --kubeconfig=kube-scheduler.kubeconfig"),
            )?;
        }
        Ok(plane)
    }

    fn spawn(&mut self, program: &'static str, args: &str) -> anyhow::Result<()> {
        let child = self
            .places
            .command(program, program)?
            .current_dir(&self.places.home)
            .args(args.split_whitespace())
            .spawn()?;
        self.children.push((program, args.to_owned(), child));
        Ok(())
    }

    /// As `failure`. Meanwhile SIGUSR1 kills and restarts the API server, and SIGUSR2 etcd with it.
    pub async fn supervise(&mut self) -> anyhow::Result<()> {
        let [mut first, mut second] = [
            signal(SignalKind::user_defined1())?,
            signal(SignalKind::user_defined2())?,
        ];
        loop {
            let programs: &[&str] = tokio::select! {
                outcome = self.failure() => return outcome,
                _ = first.recv() => &["kube-apiserver"],
                _ = second.recv() => &["etcd", "kube-apiserver"],
            };
            let mut stopped = Vec::from_iter(
                self.children
                    .extract_if(.., |(program, ..)| programs.contains(program)),
            );
            for (.., child) in &mut stopped {
                child.kill().await?;
            }
            stopped
                .iter()
                .try_for_each(|(program, args, _)| self.spawn(program, args))?;
        }
    }

    /// Resolves, with the end of its log, when one of the programs stops.
    async fn failure(&mut self) -> anyhow::Result<()> {
        let exits = self
            .children
            .iter_mut()
            .map(|(program, _, child)| Box::pin(child.wait().map(|_| *program)));
        let (program, ..) = select_all(exits).await;
        let log = std::fs::read_to_string(self.places.log(program))?;
        let lines: Vec<&str> = log.lines().collect();
        bail!(
            "{program} stopped:\n{}",
            lines[lines.len().saturating_sub(10)..].join("\n")
        )
    }
}
