//! What ships: the image goes through a registry, and each server runs from its files alone.
//!
//! It is built without optimisation, unless WINDLASS_IMAGE names an archive.

use std::{
    fs,
    io::Write,
    net::TcpStream,
    path::{Path, PathBuf},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};
use windlass_api::{json::Lenient, manifest};
use windlass_e2e::{
    becomes,
    cluster::Cluster,
    eventually,
    programs::{Running, command, free_port, repository, tethered},
    webhook::handshake,
    yaml,
};

const HOME: &str = "windlass-system";

#[track_caller]
fn run(program: &str, args: &[&str]) -> String {
    let output = command(program).args(args).output().unwrap();
    assert!(
        output.status.success(),
        "{program} {args:?}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

fn build(archive: &Path) {
    let mut build = command(text(&repository().join("hack/image")));
    // Some dependencies would be rebuilt for seeing the variables that describe this package.
    for (name, _) in
        std::env::vars().filter(|(name, _)| windlass_e2e::programs::describes_package(name))
    {
        build.env_remove(name);
    }
    assert!(
        build
            .args(["--debug", "--output"])
            .arg(archive)
            .status()
            .unwrap()
            .success()
    );
}

fn archive(scratch: &Path) -> PathBuf {
    if let Some(given) = std::env::var_os("WINDLASS_IMAGE") {
        return repository().join(given);
    }
    let [first, second] = ["first.tar", "second.tar"].map(|name| scratch.join(name));
    build(&first);
    build(&second);
    assert!(
        fs::read(&first).unwrap() == fs::read(second).unwrap(),
        "two builds differ"
    );
    first
}

/// Pushes the archive, pulls it, and unpacks it into `root`. Returns the image's configuration.
fn ship(archive: &Path, scratch: &Path, root: &Path) -> Value {
    let address = format!("127.0.0.1:{}", free_port());
    let _registry = Running::logged(
        tethered("crane").args(["registry", "serve", "--address", &address]),
        "registry",
    );
    eventually(|| TcpStream::connect(&address));

    // As an OCI layout, which is how containerd reads it.
    let layout = scratch.join("layout");
    fs::create_dir(&layout).unwrap();
    run("tar", &["-xf", text(archive), "-C", text(&layout)]);
    let index: Value =
        serde_json::from_slice(&fs::read(layout.join("index.json")).unwrap()).unwrap();
    let entry = &index["manifests"][0];
    assert!(
        entry["annotations"]["io.containerd.image.name"]
            .text()
            .contains("/windlass:"),
        "{entry}"
    );
    assert!(
        run(
            "crane",
            &["push", text(&layout), &format!("{address}/layout")]
        )
        .contains(entry["digest"].text())
    );

    let image = format!("{address}/windlass:test");
    run("crane", &["push", text(archive), &image]);
    run("crane", &["validate", "--remote", &image]);
    let files = scratch.join("files.tar");
    run("crane", &["export", &image, text(&files)]);
    fs::create_dir(root).unwrap();
    run("tar", &["-xpf", text(&files), "-C", text(root)]);
    serde_json::from_str::<Value>(&run("crane", &["config", &image])).unwrap()["config"].take()
}

/// Starts one of the chart's Deployments as a container runtime would, but in this machine's
/// network.
fn start(cluster: &Cluster, root: &Path, config: &Value, part: &str) -> Running {
    let name = format!("windlass-{part}");
    let stored = |api_version: &str, kind: &str, name: &str| {
        cluster.get(&json!({
            "apiVersion": api_version,
            "kind": kind,
            "metadata": {"name": name, "namespace": HOME},
        }))
    };
    let kubeconfig = manifest::read_file(&cluster.kubeconfig)
        .unwrap()
        .remove(0)
        .object;
    let server = &kubeconfig["clusters"][0]["cluster"];
    let ca = STANDARD
        .decode(server["certificate-authority-data"].text())
        .unwrap();
    let (token, _) = cluster
        .run("kubectl", &["create", "token", "-n", HOME, &name], "")
        .unwrap();

    let mut container = command("bwrap");
    container.args([
        "--die-with-parent",
        "--unshare-user",
        "--unshare-pid",
        "--cap-drop",
        "ALL",
        "--clearenv",
    ]);
    container.arg("--ro-bind").arg(root).arg("/");
    let mut mount = |path: &str, files: Vec<(&str, &[u8])>| {
        let source = cluster.scratch.path().join(part).join(path);
        for folder in [&source, &root.join(path)] {
            fs::create_dir_all(folder).unwrap();
        }
        for (name, bytes) in files.iter() {
            fs::write(source.join(name), bytes).unwrap();
        }
        container
            .arg("--ro-bind")
            .arg(source)
            .arg(format!("/{path}"));
    };
    let account = vec![
        ("token", token.as_bytes()),
        ("ca.crt", &ca[..]),
        ("namespace", HOME.as_bytes()),
    ];
    mount("var/run/secrets/kubernetes.io/serviceaccount", account);
    let pod = stored("apps/v1", "Deployment", &name)["spec"]["template"]["spec"].take();
    for volume in pod["volumes"].items() {
        let settings = stored("v1", "ConfigMap", volume["configMap"]["name"].text());
        let files = settings["data"]
            .entries()
            .map(|(name, text)| (&**name, text.text().as_bytes()));
        mount(
            &format!("etc/windlass/{}", volume["name"].text()),
            files.collect(),
        );
    }

    let (user, group) = config["User"].text().split_once(':').unwrap();
    container.args(["--uid", user, "--gid", group]);
    let port = server["server"].text().rsplit(':').next().unwrap();
    let from_image = config["Env"]
        .items()
        .iter()
        .map(|entry| entry.text().split_once('=').unwrap());
    for (name, value) in from_image.chain([
        ("KUBERNETES_SERVICE_HOST", "127.0.0.1"),
        ("KUBERNETES_SERVICE_PORT", port),
    ]) {
        container.args(["--setenv", name, value]);
    }

    let spec = &pod["containers"][0];
    container.args(
        spec["command"]
            .items()
            .iter()
            .chain(spec["args"].items())
            .map(Lenient::text),
    );
    Running::logged(&mut container, &format!("image-{part}"))
}

fn is_ready(port: u16) -> bool {
    let Ok(mut socket) = TcpStream::connect(("127.0.0.1", port)) else {
        return false;
    };
    socket.write_all(b"GET /readyz HTTP/1.0\r\n\r\n").unwrap();
    std::io::read_to_string(socket).is_ok_and(|answer| answer.ends_with("\nok\n"))
}

#[test]
fn the_image_holds_three_servers_that_run_as_its_user_with_nothing_writable() {
    let scratch = tempfile::tempdir().unwrap();
    let root = scratch.path().join("root");
    let config = ship(&archive(scratch.path()), scratch.path(), &root);
    assert_eq!(config["User"], "65532:65532");
    let authorities = fs::read_to_string(root.join("etc/ssl/certs/ca-certificates.crt")).unwrap();
    assert!(authorities.matches("BEGIN CERTIFICATE").count() > 100);

    let probe = command("bwrap")
        .args([
            "--unshare-user",
            "--unshare-pid",
            "--ro-bind",
            "/",
            "/",
            "true",
        ])
        .output();
    if !probe.is_ok_and(|output| output.status.success()) {
        // Written past the test runner, which shows nothing of a test that passes.
        return writeln!(
            std::io::stderr(),
            "skipped: running the image, since bubblewrap gets no user namespace"
        )
        .unwrap();
    }

    let cluster = Cluster::sandbox("image", &[]);
    let parts = ["webhook", "scheduler", "controller"].map(|part| (part, free_port()));
    let mut values = Value::from_iter(
        parts.map(|(part, port)| (part, json!({"replicas": 0, "metricsPort": port}))),
    );
    let review_port = free_port();
    values["webhook"]["port"] = review_port.into();
    cluster.install(&values);
    let _servers = parts.map(|(part, _)| start(&cluster, &root, &config, part));
    becomes(|| parts.map(|(_, port)| is_ready(port)), [true; 3]);

    let registration = cluster
        .list_plural(
            "admissionregistration.k8s.io/v1",
            "mutatingwebhookconfigurations",
        )
        .remove(0);
    let bundle = STANDARD
        .decode(registration["webhooks"][0]["clientConfig"]["caBundle"].text())
        .unwrap();
    handshake(
        ([127, 0, 0, 1], review_port).into(),
        "windlass-webhook.windlass-system.svc",
        &bundle,
    )
    .unwrap();

    let rollout = cluster.create(&yaml(
        "{apiVersion: windlass.dev/v1alpha1, kind: Rollout, \
         metadata: {name: web, namespace: default}, spec: {selector: {matchLabels: {a: b}},
          template: {metadata: {labels: {a: b}}, spec: {schedulerName: windlass, \
              containers: [{name: a, image: a, command: [sleep, '9']}]}}}}",
    ));
    becomes(
        || cluster.get(&rollout)["status"]["availableReplicas"].take(),
        1,
    );
}
