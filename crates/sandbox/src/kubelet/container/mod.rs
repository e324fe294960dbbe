//! Runs a pod of Windlass's own image as a local process, from the pod's own spec.

use std::{
    fs,
    net::Ipv4Addr,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::Context;
use base64::{Engine, engine::general_purpose::STANDARD};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    process::Child,
    time::{sleep, timeout},
};
use windlass_api::{image::Image, json::Lenient};
use windlass_service::rest::Url;

use super::{Site, pod::Pod, status::State};
use crate::egress::{Route, port_number};

/// Much more often than a kubelet, so that tests need not wait.
const PROBE_PERIOD: Duration = Duration::from_millis(200);
const RESTART_DELAY: Duration = Duration::from_secs(1);
/// A kubelet takes a minute or more to show a changed Secret or ConfigMap. This is every ten seconds.
const PROBES_PER_MOUNT: u64 = 50;

pub fn is_windlass(pod: &Value) -> bool {
    Image::parse(pod["spec"]["containers"][0]["image"].text())
        .name
        .rsplit('/')
        .next()
        == Some("windlass")
}

struct Container<'a> {
    site: &'a Site,
    pod: Value,
    ip: String,
    /// Its own loopback address.
    address: Ipv4Addr,
    /// Stands for `/`.
    root: PathBuf,
}

impl Drop for Container<'_> {
    fn drop(&mut self) {
        self.site.routes.borrow_mut().remove(&self.ip);
    }
}

/// Restarts the process until the pod is deleted, or has run to completion. Returns the exit code.
pub async fn run(pod: &Pod<'_>) -> i32 {
    let (site, object) = (pod.site, pod.object.borrow().clone());
    let address = Ipv4Addr::new(
        127,
        fastrand::u8(100..255),
        fastrand::u8(..),
        fastrand::u8(1..255),
    );
    let root = site.places.home.join(object["metadata"]["uid"].text());
    site.routes.borrow_mut().insert(
        pod.ip.to_string(),
        Route {
            pod: object.clone(),
            address,
            is_ready: false,
            changed_at: None,
        },
    );
    let container = Container {
        site,
        pod: object,
        ip: pod.ip.to_string(),
        address,
        root,
    };
    let mut running: Option<Child> = None;
    let keep_running = async {
        while container.mount().await.is_err() {
            pod.report(State::Creating, 0).await;
            sleep(RESTART_DELAY).await;
        }
        for restarts in 0.. {
            match container.start().await {
                Ok(child) => {
                    let child = running.insert(child);
                    tokio::select! { _ = child.wait() => {}, () = container.probe(pod, restarts) => {} }
                    let _ = child.kill().await;
                    if container.pod["spec"]["restartPolicy"] == "Never" {
                        break;
                    }
                }
                Err(error) => drop(fs::write(
                    site.places.log(&container.name()),
                    format!("cannot start: {error:#}\n"),
                )),
            }
            container.set_ready(false);
            pod.report(State::CrashLoop, restarts + 1).await;
            sleep(RESTART_DELAY).await;
        }
    };
    let grace =
        tokio::select! { () = keep_running => Duration::ZERO, grace = pod.deletion() => grace };
    container.set_ready(false);
    let Some(mut child) = running else { return 1 };
    if let Some(pid) = child
        .id()
        .and_then(|id| Pid::from_raw(id.cast_signed()))
        .filter(|_| !grace.is_zero())
    {
        let _ = kill_process(pid, Signal::TERM);
    }
    // A process that has ended answers at once, however short the grace.
    timeout(grace, child.wait())
        .await
        .ok()
        .and_then(|status| status.ok()?.code())
        .unwrap_or(137)
}

impl Container<'_> {
    fn spec(&self) -> &Value {
        &self.pod["spec"]["containers"][0]
    }

    fn name(&self) -> String {
        self.pod["metadata"]["name"].text().to_owned()
    }

    fn url(&self, resource: &str, name: &Value) -> Url {
        Url::new("v1", resource, self.pod["metadata"]["namespace"].text()).join(name.text())
    }

    fn set_ready(&self, is_ready: bool) {
        self.site
            .routes
            .borrow_mut()
            .entry(self.ip.clone())
            .and_modify(|route| route.set_ready(is_ready));
    }

    async fn start(&self) -> anyhow::Result<Child> {
        let (metadata, site) = (&self.pod["metadata"], self.site);
        fs::create_dir_all(&self.root)?;
        let _ = self.mount().await;
        let bound = json!({"apiVersion": "v1", "kind": "Pod", "name": metadata["name"], "uid": metadata["uid"]});
        let request = json!({"spec": {"expirationSeconds": 7 * 86_400, "boundObjectRef": bound}});
        let account = self.url("serviceaccounts", &self.pod["spec"]["serviceAccountName"]);
        let granted: Value = account.join("token").post(&site.client, &request).await?;
        let kubeconfig = self.root.join("kubeconfig");
        fs::write(
            &kubeconfig,
            site.credentials.kubeconfig(
                granted["status"]["token"].text(),
                metadata["namespace"].text(),
            ),
        )?;

        let value = |own: &Value| {
            let field = own["valueFrom"]["fieldRef"]["fieldPath"]
                .as_str()
                .map(|path| path.split('.').fold(&self.pod, |at, key| &at[key]));
            let text = match own["valueFrom"]["fieldRef"]["fieldPath"].as_str() {
                Some("status.podIP") => self.address.to_string(),
                _ => field.unwrap_or(&own["value"]).text().to_owned(),
            };
            (own["name"].text().to_owned(), text)
        };
        let env: Vec<_> = self.spec()["env"].items().iter().map(value).collect();
        let localize = |word: &Value| {
            let word = env
                .iter()
                .fold(word.text().to_owned(), |word, (name, value)| {
                    word.replace(&format!("$({name})"), value)
                });
            let mut mounts = self.spec()["volumeMounts"]
                .items()
                .iter()
                .map(|own| own["mountPath"].text());
            mounts
                .find(|path| word.contains(path))
                .map_or(word.clone(), |path| {
                    word.replacen(path, &format!("{}{path}", self.root.display()), 1)
                })
        };
        let mut words = self.spec()["command"]
            .items()
            .iter()
            .chain(self.spec()["args"].items())
            .map(localize);
        let program = words.next().context("the container has no command")?;
        let program = std::env::current_exe()?
            .with_file_name(Path::new(&program).file_name().unwrap_or_default());
        // The pod's IP leads nowhere, so a test that calls one replica reads its address here.
        fs::write(
            site.places.logs.join(format!("{}.address", self.name())),
            self.address.to_string(),
        )?;
        let mut command = site.places.command(program, &self.name())?;
        command
            .args(words)
            .arg(format!("--bind-address={}", self.address))
            .env_clear()
            .envs(env.clone());
        Ok(command
            .env("KUBECONFIG", kubeconfig)
            .env("HOSTNAME", self.name())
            .spawn()?)
    }

    /// Writes the files of the mounted ConfigMaps and Secrets that have changed.
    async fn mount(&self) -> anyhow::Result<()> {
        for mount in self.spec()["volumeMounts"].items() {
            let volume = self.pod["spec"]["volumes"]
                .items()
                .iter()
                .find(|own| own["name"] == mount["name"])
                .context("no such volume")?;
            let (url, is_encoded) = match (volume.get("configMap"), volume.get("secret")) {
                (Some(source), _) => (self.url("configmaps", &source["name"]), false),
                (_, Some(source)) => (self.url("secrets", &source["secretName"]), true),
                _ => continue,
            };
            let object: Value = url.get(&self.site.client).await?.with_context(|| {
                format!("the source of the volume {} is missing", mount["name"])
            })?;
            let folder = self
                .root
                .join(mount["mountPath"].text().trim_start_matches('/'));
            fs::create_dir_all(&folder)?;
            for (name, text) in object["data"].entries() {
                let bytes = if is_encoded {
                    STANDARD.decode(text.text())?
                } else {
                    text.text().into()
                };
                if fs::read(folder.join(name)).ok().as_ref() != Some(&bytes) {
                    fs::write(folder.join("..new"), bytes)?;
                    fs::rename(folder.join("..new"), folder.join(name))?;
                }
            }
        }
        Ok(())
    }

    /// Reports readiness. Resolves when the liveness probe has failed for as long as it may.
    async fn probe(&self, pod: &Pod<'_>, restarts: u32) {
        let (liveness, mut reported, mut alive_at) =
            (&self.spec()["livenessProbe"], None, Instant::now());
        let seconds = |key: &str| liveness[key].as_u64().unwrap_or(1);
        for round in 1_u64.. {
            let is_ready = self.passes(&self.spec()["readinessProbe"]).await;
            self.set_ready(is_ready);
            if reported.replace(is_ready) != Some(is_ready) {
                pod.report(State::Running { is_ready }, restarts).await;
            }
            if is_ready || self.passes(liveness).await {
                alive_at = Instant::now();
            } else if alive_at.elapsed().as_secs()
                > seconds("periodSeconds") * seconds("failureThreshold")
            {
                return;
            }
            if round % PROBES_PER_MOUNT == 0 {
                let _ = self.mount().await;
            }
            sleep(PROBE_PERIOD).await;
        }
    }

    async fn passes(&self, probe: &Value) -> bool {
        let Some(port) = port_number(&self.pod, &probe["httpGet"]["port"]) else {
            return true;
        };
        let ask = async {
            let mut stream = TcpStream::connect((self.address, port)).await?;
            stream
                .write_all(
                    format!("GET {} HTTP/1.0\r\n\r\n", probe["httpGet"]["path"].text()).as_bytes(),
                )
                .await?;
            let mut answer = String::new();
            stream.read_to_string(&mut answer).await.map(|_| answer)
        };
        let answer = timeout(
            Duration::from_secs(probe["timeoutSeconds"].as_u64().unwrap_or(1)),
            ask,
        )
        .await;
        answer.is_ok_and(|answer| answer.is_ok_and(|text| text.split(' ').nth(1) == Some("200")))
    }
}
