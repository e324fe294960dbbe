//! Signed images through the chart, while tags, keys, replicas and the registry come and go.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};
use windlass_api::json::Lenient;
use windlass_e2e::{
    becomes, eventually, merged,
    programs::free_port,
    signing::{Cosign, Format, Front, ISSUER, Issuance, Registry, Reply},
    webhook::Authority,
    yaml,
};

use crate::stage::{REGISTRY_PORTS, SIGSTORE, Stage, assert_says, container, pod_with, workload};

const POLICY: &str = "AdmissionPolicy";
const WORKFLOW: &str = "https://git.example/acme/app/release";

/// `app:signed` and `app:unsigned` are in a registry, which the cluster reaches through the front.
struct Scene {
    stage: Stage,
    registry: Registry,
    front: Front,
    cosign: Cosign,
}

impl Scene {
    fn new(stage: Stage, port: u16) -> Self {
        let registry = Registry::start();
        let scene = Self {
            stage,
            front: Front::start(port, &registry.host, None),
            registry,
            cosign: Cosign::generate(),
        };
        scene.push_signed("app:signed");
        scene.registry.push("app:unsigned");
        scene
    }

    fn push_signed(&self, name: &str) {
        self.cosign.sign(&self.registry.push(name), Format::Bundle);
    }

    fn image(&self, name: &str) -> String {
        format!("{}/{name}", self.front.host)
    }

    fn pinned(&self, name: &str) -> String {
        let digest = self.registry.crane(&format!("digest @/{name}"));
        format!("{}@{digest}", self.image(name))
    }

    fn require(&self, signer: &Value, rest: &str) {
        let entry = json!({"images": [self.image("*")], "anyOf": [signer]});
        let spec = merged(json!({"require": {"signatures": [entry]}}), &yaml(rest));
        self.stage.enact(POLICY, &spec.to_string());
    }

    fn pod(&self, name: &str, image: &str) -> Value {
        pod_with(name, &json!({"image": self.image(image)}).to_string())
    }

    /// The image that a pod would get, or the denial.
    fn admit(&self, image: &str) -> Result<String, String> {
        let stored = self.stage.dry_run(&self.pod("probe", image))?;
        Ok(stored["spec"]["containers"][0]["image"].text().to_owned())
    }

    fn denial(&self, image: &str) -> String {
        eventually(|| self.admit(image).err().ok_or("admitted"))
    }

    /// Registers a webhook that comes after ours, and may answer with a patch.
    fn add_neighbour(&self, patch_for: impl Fn(&Value) -> Value + Send + Sync + 'static) -> Front {
        let authority = Authority::default();
        let neighbour = Front::start(free_port(), "", Some(&authority));
        neighbour.behave(move |call| {
            let mut review: Value = serde_json::from_slice(&call.body).unwrap();
            let request = review["request"].take();
            review["response"] = json!({
                "uid": request["uid"],
                "allowed": true,
                "patchType": "JSONPatch",
                "patch": STANDARD.encode(patch_for(&request["object"]).to_string()),
            });
            Reply::status(200).json(&review)
        });

        let mut entry = yaml(
            "{name: later.example.com, admissionReviewVersions: [v1], sideEffects: None, \
              reinvocationPolicy: IfNeeded, namespaceSelector: {matchLabels: {stage: $NS}}, \
              objectSelector: {matchLabels: {neighbour: 'yes'}}, \
              rules: [{apiGroups: [''], apiVersions: [v1], operations: [CREATE], resources: [pods]}]}",
        );
        entry["clientConfig"] = json!({
            "url": format!("https://{}/", neighbour.host),
            "caBundle": STANDARD.encode(authority.pem()),
        });
        self.stage.apply(json!({
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": "MutatingWebhookConfiguration",
            "metadata": {"name": "zz-$NS"},
            "webhooks": [entry],
        }));
        neighbour
    }
}

#[test]
#[cfg_attr(given_cluster, ignore)]
fn what_was_verified_is_what_runs() {
    let scene = Scene::new(Stage::simulated(), REGISTRY_PORTS[0]);
    let stage = &scene.stage;
    let rewrite = json!({"rewrite": {"images": [{"from": "old.example", "to": scene.front.host}]}});
    scene.require(&scene.cosign.signer(), &rewrite.to_string());
    let sidecar =
        container(&json!({"name": "proxy", "image": "old.example/app:signed"}).to_string());
    stage.enact(
        "SidecarTemplate",
        &json!({"inject": "Always", "containers": [sidecar]}).to_string(),
    );

    assert_says(
        &scene.denial("app:unsigned"),
        &[
            &scene.pinned("app:unsigned"),
            "found no signature",
            "wanted a signature by the key",
        ],
    );
    let init = container(
        &json!({"name": "init", "image": scene.image("app:signed"), "command": ["true"]})
            .to_string(),
    );
    let web = merged(
        scene.pod("web", "app:signed"),
        &json!({"spec": {"initContainers": [init]}}),
    );
    let images = |pod: &Value| {
        let all = windlass_api::pod::containers(&pod["spec"]);
        Vec::from_iter(all.map(|container| container.image().to_owned()))
    };
    let first = scene.pinned("app:signed");
    becomes(
        || stage.dry_run(&web).map(|pod| images(&pod)),
        Ok(vec![first.clone(); 3]),
    );
    stage.apply(&web);

    let set_image =
        |name: &str| stage.try_kubectl(&format!("set image pod/web app={}", scene.image(name)));
    let debug = |name: &str| {
        stage.try_kubectl(&format!(
            "debug web --profile=general --image={}",
            scene.image(name)
        ))
    };
    assert_says(
        &set_image("app:unsigned").unwrap_err(),
        &["found no signature"],
    );
    assert_says(
        &debug("app:unsigned").unwrap_err(),
        &["ephemeralContainers[0].image"],
    );
    debug("app:signed").unwrap();

    // The tag moves, and neither the running pod nor its manifest is affected.
    scene.push_signed("app:signed");
    becomes(|| scene.admit("app:signed"), Ok(scene.pinned("app:signed")));
    stage.apply(&web);
    assert_eq!(images(&stage.get("pod web")), vec![first; 4]);

    let deployment = |image: &str| workload("Deployment", "shop", 1, &scene.pod("", image));
    assert_says(
        &stage.dry_run(&deployment("app:unsigned")).unwrap_err(),
        &["spec.template.spec.containers[0].image"],
    );
    let stored = stage.dry_run(&deployment("app:signed")).unwrap();
    assert_eq!(
        images(&stored["spec"]["template"]),
        [scene.image("app:signed")]
    );

    let other_key = Cosign::generate();
    scene.require(&other_key.signer(), &rewrite.to_string());
    assert_says(
        &scene.denial("app:signed"),
        &["found a signature by another key"],
    );
    stage.kubectl("label pod web still=editable");
}

#[test]
#[cfg_attr(given_cluster, ignore)]
fn neither_a_later_webhook_nor_a_tag_that_moves_meanwhile_gets_round_it() {
    let scene = Scene::new(Stage::simulated(), REGISTRY_PORTS[1]);
    scene.require(&scene.cosign.signer(), "{}");
    let pinned = scene.pinned("app:signed");
    let unsigned = scene.image("app:unsigned");
    let tagged = scene.image("app:signed");
    let host = scene.registry.host.clone();

    let _neighbour = scene.add_neighbour(move |pod| {
        let image = match pod["metadata"]["name"].text() {
            "swapped" => &unsigned,
            "unpinned" => &tagged,
            _ => {
                let words = ["tag", &format!("{host}/app:unsigned"), "signed"];
                windlass_e2e::programs::command("crane")
                    .args(words)
                    .output()
                    .unwrap();
                return json!([]);
            }
        };
        json!([{"op": "replace", "path": "/spec/containers/0/image", "value": image}])
    });
    let admit = |name: &str| {
        let labels = json!({"metadata": {"labels": {"neighbour": "yes"}}});
        scene
            .stage
            .dry_run(&merged(scene.pod(name, "app:signed"), &labels))
    };

    let denial = eventually(|| admit("swapped").err().ok_or("admitted"));
    assert_says(&denial, &["app:unsigned", "found no signature"]);
    eventually(|| match admit("unpinned") {
        Err(denial) if denial.contains("is not pinned") => Ok(()),
        other => Err(other),
    });

    assert_eq!(
        admit("moved").unwrap()["spec"]["containers"][0]["image"],
        pinned
    );
    assert_says(&scene.denial("app:signed"), &["found no signature"]);
    assert!(!scene.cosign.verifies(&scene.image("app:signed")));
}

#[test]
#[cfg_attr(given_cluster, ignore)]
fn verified_images_outlive_the_registry_and_the_replicas_that_verified_them() {
    let scene = Scene::new(Stage::simulated_alone(), REGISTRY_PORTS[2]);
    let stage = &scene.stage;
    SIGSTORE.issue(Issuance::to(WORKFLOW));
    let keyless = json!({"keyless": {"issuer": ISSUER, "subject": WORKFLOW}});
    for name in ["app:1", "app:2"] {
        let image = scene.registry.push(name);
        scene.cosign.sign_keyless(&image, Format::Bundle, &SIGSTORE);
    }

    stage.apply(workload(
        "Deployment",
        "old",
        1,
        &scene.pod("", "app:unsigned"),
    ));
    stage.wait("deployment/old", "Available");
    scene.require(&keyless, "{mode: Warn}");
    let warning = eventually(|| {
        let said = stage.run(
            "kubectl",
            &["create", "--dry-run=server", "-f", "-"],
            &scene.pod("a", "app:unsigned").to_string(),
        );
        said.and_then(|(_, warning)| {
            if warning.is_empty() {
                Err(warning)
            } else {
                Ok(warning)
            }
        })
    });
    assert_says(&warning, &["found no signature"]);
    assert_eq!(scene.admit("app:1"), Ok(scene.image("app:1")));
    stage.expect("admissionpolicy $NS", "/status/audit/fail", 1);

    scene.require(&keyless, "{mode: Enforce}");
    scene.denial("app:unsigned");
    stage.apply(workload("Deployment", "web", 2, &scene.pod("", "app:1")));
    stage.wait("deployment/web", "Available");
    assert_says(
        &stage.windlass("audit").unwrap_err(),
        &["old", "found no signature"],
    );
    let doctor = || stage.windlass("doctor").unwrap_or_else(|said| said);
    assert_says(
        &doctor(),
        &[&format!("the webhook reaches {}", scene.front.host)],
    );

    let digest = scene.registry.crane("digest @/app:1");
    becomes(
        || {
            let ledger = stage.get("configmap windlass-verified-images -n windlass-system");
            ledger["data"].to_string().matches(&digest).count()
        },
        2,
    );
    scene.front.behave(|_| Reply::Hang);
    stage.kubectl("-n windlass-system rollout restart deployment/windlass-webhook");
    stage.kubectl("-n windlass-system rollout status deployment/windlass-webhook");
    becomes(
        || {
            stage
                .list("pods -n windlass-system -l app.kubernetes.io/component=webhook")
                .len()
        },
        2,
    );

    assert_eq!(scene.admit("app:1"), Ok(scene.pinned("app:1")));
    assert_says(
        &scene.admit("app:2").unwrap_err(),
        &[
            "cannot be checked now",
            &format!("the registry {}", scene.front.host),
        ],
    );
    stage.kubectl("delete pods -l app=web");
    becomes(|| stage.list("pods -l app=web").len(), 2);
    stage.kubectl("annotate deployment old still=editable");
    assert_says(&doctor(), &["FAIL  registries"]);

    scene.front.behave(|_| Reply::Forward);
    becomes(|| scene.admit("app:2"), Ok(scene.pinned("app:2")));
}
