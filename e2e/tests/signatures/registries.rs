//! Logins, redirects, paging and limits, from a server in front of the real registry.

use std::sync::{
    LazyLock,
    atomic::{AtomicUsize, Ordering},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};
use windlass_e2e::{
    programs::free_port,
    signing::{Cosign, Format, Front, Registry, Reply},
    webhook::Authority,
};

use crate::{Judge, Verdict, tag_for};

const PASSWORD: &str = "open-sesame";
static BASIC: LazyLock<String> =
    LazyLock::new(|| format!("Basic {}", STANDARD.encode(format!("robot:{PASSWORD}"))));

/// `app:1` is signed, and reached only through the front.
struct Scene {
    registry: Registry,
    front: Front,
    judge: Judge,
    image: String,
}

impl Scene {
    fn new() -> Self {
        Self::served_by(None)
    }

    fn served_by(authority: Option<&Authority>) -> Self {
        let registry = Registry::start();
        let cosign = Cosign::generate();
        let image = registry.push("app:1");
        cosign.sign(&image, Format::Bundle);

        let front = Front::start(free_port(), &registry.host, authority);
        Self {
            judge: Judge::new(&front.host, &cosign.signer()),
            registry,
            front,
            image,
        }
    }

    fn log_in(&self, entry: &Value) -> Verdict {
        self.judge
            .write("docker.json", json!({"auths": {&self.front.host: entry}}));
        self.judge
            .configure(&json!({"plainHttp": true, "dockerConfigFile": "docker.json"}));
        self.verdict()
    }

    fn verdict(&self) -> Verdict {
        let verdict = self.judge.judge("app:1");
        assert!(!format!("{verdict:?}").contains("sesame"), "{verdict:?}");
        verdict
    }
}

#[test]
fn basic_credentials_never_follow_a_blob_to_another_host() {
    let scene = Scene::new();
    let storage = Front::of(&scene.registry.host);
    let storage_host = storage.host.clone();
    scene.front.behave(move |call| {
        if call.authorization() != Some(&BASIC) {
            Reply::status(401).header("www-authenticate", "Basic realm=\"registry\"")
        } else if call.path.contains("/blobs/") {
            let location = format!("http://{storage_host}{}?grant=sesame", call.path);
            Reply::status(307).header("location", &location)
        } else {
            Reply::Forward
        }
    });

    scene.verdict().assert_unchecked("wants credentials");
    let wrong = json!({"username": "robot", "password": "not-sesame"});
    scene
        .log_in(&wrong)
        .assert_unchecked("refuses the credentials");
    scene
        .log_in(&json!({"auth": BASIC["Basic ".len()..]}))
        .assert_admitted();
    let calls = storage.take_calls();
    assert_eq!(calls.len(), 1);
    assert_eq!(calls[0].authorization(), None);

    let elsewhere = Front::alone();
    let challenge = format!("Bearer realm=\"http://{}/token\"", elsewhere.host);
    storage.behave(move |_| Reply::status(401).header("www-authenticate", &challenge));
    assert!(!scene.verdict().is_admitted());
    assert!(elsewhere.take_calls().is_empty());

    drop(storage);
    scene.verdict().assert_unchecked("cannot be reached");
    scene
        .judge
        .write("docker.json", format!("{{\"auths\": [\"{PASSWORD}\""));
    scene
        .verdict()
        .assert_unchecked("has a bad dockerConfigFile");
}

#[test]
fn a_token_is_fetched_once_and_only_for_pulling() {
    let scene = Scene::new();
    let tokens = Front::alone();
    let challenge = format!(
        "Bearer realm=\"http://{}/token\",service=\"a, b\",scope=\"repository:app:pull,push\"",
        tokens.host
    );
    scene.front.behave(move |call| match call.authorization() {
        Some("Bearer granted") => Reply::Forward,
        _ => Reply::status(401).header("www-authenticate", &challenge),
    });
    tokens.behave(|call| {
        if call.authorization() == Some(&BASIC) {
            Reply::status(200).json(&json!({"token": "granted"}))
        } else if call.body.ends_with(b"refresh_token=sesame") {
            Reply::status(200).json(&json!({"access_token": "granted"}))
        } else {
            Reply::status(401).body(format!("{call:?}"))
        }
    });

    scene
        .log_in(&json!({"username": "robot", "password": PASSWORD}))
        .assert_admitted();
    let paths = Vec::from_iter(tokens.take_calls().into_iter().map(|call| call.path));
    assert_eq!(
        paths,
        ["/token?scope=repository%3Aapp%3Apull&service=a%2C+b"]
    );

    scene
        .log_in(&json!({"identitytoken": "sesame"}))
        .assert_admitted();
    scene
        .log_in(&json!({"identitytoken": "sesame-2"}))
        .assert_unchecked("refuses the credentials");

    tokens.behave(|_| Reply::status(200).json(&json!({"token": "granted"})));
    scene.judge.configure(&json!({"plainHttp": true}));
    scene.verdict().assert_admitted();
}

#[test]
fn a_private_ca_is_trusted_only_if_it_is_given() {
    let authority = Authority::default();
    let scene = Scene::served_by(Some(&authority));

    scene.judge.configure(&json!({}));
    scene.verdict().assert_unchecked("set caFile");
    scene.judge.write("ca.crt", authority.pem());
    scene.judge.configure(&json!({"caFile": "ca.crt"}));
    scene.verdict().assert_admitted();

    let plain = Front::of(&scene.registry.host);
    let challenge = format!("Bearer realm=\"http://{}/token\"", plain.host);
    scene
        .front
        .behave(move |_| Reply::status(401).header("www-authenticate", &challenge));
    scene.verdict().assert_unchecked("which is not called");
    assert!(plain.take_calls().is_empty());
}

#[test]
fn referrers_are_paged_and_an_empty_list_falls_back_to_the_tag() {
    let scene = Scene::new();
    let index = scene
        .registry
        .manifest(&format!("app:{}", tag_for(&scene.image)));
    let paged_to = |origin: String| {
        let index = index.clone();
        scene.front.behave(move |call| {
            if call.path.ends_with("?page=2") {
                Reply::status(200).json(&index)
            } else if call.path.contains("/referrers/") {
                let link = format!(
                    "</first>; rel=prev, <{origin}{}?page=2>; rel=\"next\"",
                    call.path
                );
                Reply::status(200)
                    .header("link", &link)
                    .json(&json!({"manifests": []}))
            } else if call.path.contains("/manifests/sha256-") {
                Reply::status(404)
            } else {
                Reply::Forward
            }
        });
        scene.verdict()
    };

    paged_to(String::new()).assert_admitted();
    let elsewhere = Front::alone();
    paged_to(format!("http://{}", elsewhere.host)).assert_unchecked("which is not called");
    assert!(elsewhere.take_calls().is_empty());

    scene.front.behave(|call| {
        if call.path.contains("/referrers/") {
            Reply::status(200).json(&json!({"manifests": null}))
        } else {
            Reply::ForwardWithout("docker-content-digest")
        }
    });
    scene.verdict().assert_admitted();
}

#[test]
fn a_partial_or_oversized_answer_is_no_verdict() {
    let scene = Scene::new();
    let elsewhere = Front::of(&scene.registry.host);
    let away = format!("http://{}/v2/app/manifests/1", elsewhere.host);
    let with = |part: &'static str, reply: Box<dyn Fn() -> Reply + Send + Sync>| {
        scene.front.behave(move |call| {
            if call.path.contains(part) {
                reply()
            } else {
                Reply::Forward
            }
        });
        scene.verdict()
    };

    with("/blobs/", Box::new(|| Reply::status(500))).assert_unchecked("answered 500");
    with(
        "/blobs/",
        Box::new(|| Reply::status(200).body("{}".to_owned())),
    )
    .assert_unchecked("does not match its digest");
    with(
        "/blobs/",
        Box::new(|| Reply::status(200).body(" ".repeat(1 << 20))),
    )
    .assert_unchecked("an answer of more than");
    with(
        "/manifests/sha256-",
        Box::new(|| Reply::status(200).body(" ".repeat(5 << 20))),
    )
    .assert_unchecked("an answer of more than 4096 KiB");
    with(
        "/manifests/1",
        Box::new(|| Reply::status(302).header("location", "/v2/app/manifests/1")),
    )
    .assert_unchecked("too many redirects");
    with(
        "/manifests/1",
        Box::new(move || Reply::status(302).header("location", &away)),
    )
    .assert_unchecked("which is not called");
    with("/v2/", Box::new(|| Reply::status(404))).assert_unchecked("answered 404");
    assert!(elsewhere.take_calls().is_empty());
}

#[test]
fn a_registry_that_turns_referrers_away_still_gives_a_verdict() {
    let scene = Scene::new();
    scene.registry.push("app:unsigned");
    for status in [303, 401, 405] {
        scene.front.behave(move |call| {
            if call.path.contains("/referrers/") {
                Reply::status(status).header("location", "http://127.0.0.1:9/")
            } else {
                Reply::Forward
            }
        });
        scene.verdict().assert_admitted();
        scene
            .judge
            .judge("app:unsigned")
            .assert_denied("found no signature");
    }
}

#[test]
fn a_short_429_is_waited_out_and_a_long_one_is_respected() {
    let scene = Scene::new();
    let calls = AtomicUsize::new(0);
    scene
        .front
        .behave(move |_| match calls.fetch_add(1, Ordering::Relaxed) {
            0 => Reply::status(429).header("retry-after", "1"),
            1 => Reply::status(503),
            _ => Reply::Forward,
        });
    scene.verdict().assert_admitted();

    scene
        .front
        .behave(|_| Reply::status(429).header("retry-after", "30"));
    scene.front.take_calls();
    scene.verdict().assert_unchecked("limits the rate");
    assert_eq!(scene.front.take_calls().len(), 1);
}

#[test]
fn an_image_that_is_not_well_formed_causes_no_request() {
    let scene = Scene::new();
    for name in [
        "../../token:1",
        "app/../other:1",
        "app?query:1",
        "app#part:1",
        "app%2e:1",
        "app:1?n=1",
        "app@sha256:../../1",
        "app@127.0.0.1:9/other",
        "App:1",
    ] {
        scene.judge.judge(name).assert_denied("is not valid");
    }
    assert!(scene.front.take_calls().is_empty());
}
