//! The plugin reaches a cluster with the files, variables and flags with which kubectl does, and
//! only then.

use std::{net::TcpListener, path::Path};

use serde_json::{Value, json};
use windlass_api::{json::Lenient, manifest};
use windlass_e2e::{
    cluster::Cluster,
    programs::{command, free_port},
    proxy::Proxy,
};

#[test]
fn the_plugin_connects_as_kubectl_does() {
    let cluster = Cluster::bare("connection");
    let plain = Proxy::new(&cluster, &cluster.client, 0);
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let closed = format!("http://127.0.0.1:{}", free_port());

    let good = manifest::read_file(&cluster.kubeconfig)
        .unwrap()
        .remove(0)
        .object;
    let server = good["clusters"][0]["cluster"]["server"].text();
    let token = good["users"][0]["user"]["token"].text();
    let write = |name: &str, pointer: &str, value: Value| {
        let mut file = good.clone();
        let (parent, key) = pointer.rsplit_once('/').unwrap();
        file.pointer_mut(parent).unwrap()[key] = value;
        let path = cluster.scratch.path().join(name);
        std::fs::write(&path, file.to_string()).unwrap();
        path.display().to_string()
    };

    let usual = cluster.kubeconfig.display().to_string();
    let bare = write(
        "bare",
        "/clusters/0/cluster/server",
        json!(plain.url.strip_prefix("http://")),
    );
    let bare_tls = write(
        "bare-tls",
        "/clusters/0/cluster/server",
        json!(server.strip_prefix("https://")),
    );
    let proxied = write("proxied", "/clusters/0/cluster/proxy-url", json!(closed));
    let stranger = write("stranger", "/users/0/user/token", json!("wrong"));

    let token_file = cluster.scratch.path().join("token");
    std::fs::write(&token_file, format!("{token}\n")).unwrap();
    let filed = write("filed", "/users/0/user", json!({"tokenFile": token_file}));

    let empty = cluster.scratch.path().join("empty");
    std::fs::write(
        &empty,
        "{apiVersion: v1, kind: Config, current-context: ''}",
    )
    .unwrap();

    let usual_again = usual.clone();
    let rows = [
        (
            format!("/absent:{}:{usual}", empty.display()),
            String::new(),
            true,
        ),
        (usual.clone(), "--kubeconfig=/absent".to_owned(), false),
        (usual.clone(), "--context=absent".to_owned(), false),
        (usual.clone(), "--user=absent".to_owned(), false),
        (usual.clone(), "--token=wrong".to_owned(), false),
        (usual.clone(), "--request-timeout=0".to_owned(), true),
        (usual.clone(), "--request-timeout=90".to_owned(), true),
        (usual.clone(), "--request-timeout=soon".to_owned(), false),
        (
            usual.clone(),
            "--tls-server-name=other.test".to_owned(),
            false,
        ),
        (
            usual,
            format!(
                "--request-timeout=200ms --server=http://{}",
                silent.local_addr().unwrap()
            ),
            false,
        ),
        (
            usual_again,
            "--kubeconfig= -v=0 --cache-dir=/absent --disable-compression -n a -n b".to_owned(),
            true,
        ),
        (bare, String::new(), true),
        (filed, String::new(), true),
        (bare_tls, String::new(), false),
        (proxied, String::new(), false),
        (stranger.clone(), String::new(), false),
        (stranger, format!("--token={token}"), true),
        (
            "/absent".to_owned(),
            format!("--server={server} --token={token}"),
            false,
        ),
        (
            "/absent".to_owned(),
            format!("-s {server} --token={token} --insecure-skip-tls-verify"),
            true,
        ),
    ];
    for (files, flags, connects) in rows {
        let run = |program: &str, line: &str| {
            let mut command = command(program);
            command.args(line.split(' ')).args(flags.split_whitespace());
            command
                .env("KUBECONFIG", &files)
                .env("HTTPS_PROXY", &closed)
                .env("HOME", Path::new("/absent"));
            let output = command.env("NO_PROXY", "169.254/16,,").output().unwrap();
            (
                output.status.code(),
                String::from_utf8(output.stderr).unwrap(),
            )
        };
        let (code, said) = run("kubectl", "get --raw /api/v1/namespaces");
        assert_eq!(
            code == Some(0),
            connects,
            "kubectl, {files} {flags}: {said}"
        );
        let (code, said) = run("kubectl-windlass", "snapshot");
        assert_eq!(
            code,
            Some(if connects { 0 } else { 2 }),
            "{files} {flags}: {said}"
        );
    }
}
