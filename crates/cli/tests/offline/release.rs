//! `release`, against a server that gives fixed answers.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::mpsc,
    thread,
};

use serde_json::{Value, json};

use crate::{expect, plugin, run};

/// Reads one request, and returns its method and URL.
fn read_request(stream: &TcpStream) -> String {
    let mut reader = BufReader::new(stream);
    let head: Vec<String> = reader
        .by_ref()
        .lines()
        .map(Result::unwrap)
        .take_while(|line| !line.is_empty())
        .collect();

    let length = head
        .iter()
        .find_map(|line| line.strip_prefix("content-length: "));
    let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
    reader.read_exact(&mut body).unwrap();

    head[0].trim_end_matches(" HTTP/1.1").to_owned()
}

/// The cluster has a Ready Rollout and nothing else, and refuses every write.
fn answer(request: &str) -> Value {
    if request.starts_with("POST") {
        return json!({"kind": "Status", "status": "Failure", "code": 403, "message": "no quota"});
    }
    if !request.ends_with("/rollouts/web") {
        return json!({"kind": "Status", "status": "Failure", "code": 404, "message": "not found"});
    }

    json!({
        "metadata": {"name": "web", "generation": 1},
        "spec": {"selector": {"matchLabels": {"app": "web"}}, "template": {}},
        "status": {"observedGeneration": 1, "conditions": [{"type": "Ready", "status": "True"}]},
    })
}

fn serve(listener: &TcpListener, requests: &mpsc::Sender<String>) {
    for stream in listener.incoming() {
        let mut stream = stream.unwrap();
        let request = read_request(&stream);
        let body = answer(&request);
        requests.send(request).unwrap();

        let code = body["code"].as_u64().unwrap_or(200);
        write!(
            stream,
            "HTTP/1.1 {code} -\r\nconnection: close\r\n\r\n{body}"
        )
        .unwrap();
    }
}

#[test]
fn a_dry_run_asks_the_server_about_the_deployment() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let (sender, requests) = mpsc::channel();
    thread::spawn(move || serve(&listener, &sender));

    let line = format!("release ROLLOUTS/web --dry-run --kubeconfig config --server {address}");
    let files = [("config", "{apiVersion: v1, kind: Config}")];
    expect(run(plugin(&line), &files), 2, &["no quota"]);

    let writes: Vec<String> = requests
        .try_iter()
        .filter(|request| !request.starts_with("GET"))
        .collect();
    assert_eq!(
        writes,
        ["POST /apis/apps/v1/namespaces/default/deployments?dryRun=All"]
    );
}
