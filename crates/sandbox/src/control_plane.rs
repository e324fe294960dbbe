//! etcd and the stock Kubernetes programs.

use std::net::{TcpListener, TcpStream};

use anyhow::bail;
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
use windlass_api::resources;
use windlass_client::rest::Url;

use crate::{
    credentials::Credentials,
    options::{Options, Part},
    process::Places,
    wait::until,
};

/// How much of a program's log is shown when it stops.
const LOG_TAIL_LINES: usize = 10;

pub struct ControlPlane {
    /// This client acts as the nodes.
    pub client: Client,
    pub credentials: Credentials,
    places: Places,
    components: Vec<Component>,
}

/// A running program, with what is needed to start it again.
struct Component {
    program: &'static str,
    args: String,
    child: Child,
}

impl ControlPlane {
    pub async fn start(places: &Places, options: &Options) -> anyhow::Result<Self> {
        let etcd_url = format!("http://127.0.0.1:{}", reserve_port()?);
        let peer_url = format!("http://127.0.0.1:{}", reserve_port()?);
        let api_port = reserve_port()?;
        let gates = &options.feature_gates;

        let credentials = Credentials::write(&places.home, api_port)?;
        let mut plane = Self {
            client: connect_as_kubelet(places).await?,
            credentials,
            places: places.clone(),
            components: Vec::new(),
        };

        plane.spawn("etcd", etcd_args(&etcd_url, &peer_url))?;
        plane.spawn(
            "kube-apiserver",
            api_server_args(&etcd_url, api_port, options),
        )?;
        plane.await_api_server().await?;

        if options.runs(Part::KubeControllerManager) {
            plane.spawn("kube-controller-manager", controller_manager_args(gates))?;
        }
        if options.runs(Part::KubeScheduler) {
            plane.spawn("kube-scheduler", scheduler_args(gates))?;
        }
        Ok(plane)
    }

    fn spawn(&mut self, program: &'static str, args: String) -> anyhow::Result<()> {
        let child = self
            .places
            .command(program, program)?
            .current_dir(&self.places.home)
            .args(args.split_whitespace())
            .spawn()?;

        self.components.push(Component {
            program,
            args,
            child,
        });
        Ok(())
    }

    async fn await_api_server(&mut self) -> anyhow::Result<()> {
        let client = self.client.clone();
        let is_ready = async || {
            let Ok(request) = kube::core::Request::new("").get("readyz", &Default::default())
            else {
                return false;
            };
            client.request_text(request).await.is_ok()
        };

        tokio::select! {
            outcome = until("kube-apiserver", is_ready) => outcome,
            outcome = self.failure() => outcome,
        }
    }

    /// Fails when one of the programs stops by itself. Until then, SIGUSR1 kills and restarts the
    /// API server, and SIGUSR2 does so to both etcd and the API server.
    pub async fn supervise(&mut self) -> anyhow::Result<()> {
        let mut sigusr1 = signal(SignalKind::user_defined1())?;
        let mut sigusr2 = signal(SignalKind::user_defined2())?;

        loop {
            let programs: &[&str] = tokio::select! {
                outcome = self.failure() => return outcome,
                _ = sigusr1.recv() => &["kube-apiserver"],
                _ = sigusr2.recv() => &["etcd", "kube-apiserver"],
            };
            self.restart(programs).await?;
        }
    }

    async fn restart(&mut self, programs: &[&str]) -> anyhow::Result<()> {
        let mut stopped: Vec<Component> = self
            .components
            .extract_if(.., |component| programs.contains(&component.program))
            .collect();

        for component in &mut stopped {
            component.child.kill().await?;
        }
        for component in stopped {
            self.spawn(component.program, component.args)?;
        }
        Ok(())
    }

    /// Waits until one of the programs stops, and fails with the end of its log.
    async fn failure(&mut self) -> anyhow::Result<()> {
        let exits = self.components.iter_mut().map(|component| {
            let program = component.program;
            Box::pin(component.child.wait().map(move |_| program))
        });
        let (program, ..) = select_all(exits).await;

        let log = std::fs::read_to_string(self.places.log(program))?;
        let lines: Vec<&str> = log.lines().collect();
        let tail = &lines[lines.len().saturating_sub(LOG_TAIL_LINES)..];
        bail!("{program} stopped:\n{}", tail.join("\n"))
    }
}

/// Waits for the default ServiceAccount, without which no pod can be created.
pub async fn await_controllers(client: &Client) -> anyhow::Result<()> {
    let account = Url::within(resources::SERVICE_ACCOUNTS, "default").join("default");
    let exists = async || matches!(account.clone().get::<Value>(client).await, Ok(Some(_)));
    until("kube-controller-manager", exists).await
}

/// Finds a free port and leaves it in TIME_WAIT, which keeps it from other programs until ours
/// listens. For that, the listener's end of a connection must close first.
fn reserve_port() -> std::io::Result<u16> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;

    let _caller = TcpStream::connect(address)?;
    let (accepted, _) = listener.accept()?;
    drop(accepted);
    Ok(address.port())
}

async fn connect_as_kubelet(places: &Places) -> anyhow::Result<Client> {
    let file = Kubeconfig::read_from(places.home.join("kubelet.kubeconfig"))?;
    let mut config = Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?;
    config.default_retry = false;
    Ok(Client::try_from(config)?)
}

fn etcd_args(client_url: &str, peer_url: &str) -> String {
    format!(
        "--data-dir=etcd --unsafe-no-fsync \
         --listen-client-urls={client_url} --advertise-client-urls={client_url} \
         --listen-peer-urls={peer_url} --initial-advertise-peer-urls={peer_url} \
         --initial-cluster=default={peer_url}"
    )
}

fn api_server_args(etcd_url: &str, port: u16, options: &Options) -> String {
    let gates = &options.feature_gates;
    let runtime_config = &options.runtime_config;
    format!(
        "--etcd-servers={etcd_url} --secure-port={port} \
         --bind-address=127.0.0.1 --advertise-address=127.0.0.1 \
         --tls-cert-file=server.crt --tls-private-key-file=server.key \
         --endpoint-reconciler-type=none \
         --token-auth-file=tokens.csv --authorization-mode=RBAC --allow-privileged \
         --service-account-key-file=sa.pub --service-account-signing-key-file=sa.key \
         --service-account-issuer=https://kubernetes.default.svc \
         --service-cluster-ip-range=127.96.0.0/16 \
         --egress-selector-config-file=egress.json --feature-gates={gates} \
         --runtime-config={runtime_config}"
    )
}

fn controller_manager_args(gates: &str) -> String {
    let common = common_args(gates);
    format!(
        "{common} --kubeconfig=kube-controller-manager.kubeconfig \
         --use-service-account-credentials --service-account-private-key-file=sa.key \
         --root-ca-file=ca.crt --flex-volume-plugin-dir=flex --node-monitor-period=1s"
    )
}

fn scheduler_args(gates: &str) -> String {
    let common = common_args(gates);
    format!("{common} --kubeconfig=kube-scheduler.kubeconfig")
}

fn common_args(gates: &str) -> String {
    format!(
        "--leader-elect=false --secure-port=0 --kube-api-qps=500 --kube-api-burst=1000 \
         --feature-gates={gates}"
    )
}
