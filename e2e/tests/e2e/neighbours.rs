//! Both Helms, beside a chart that owns the definitions which we share with other projects.

use std::{fs, path::PathBuf};

use serde_json::{Value, json};
use windlass_api::{json::Lenient, manifest, resources};
use windlass_e2e::{
    becomes, cluster::Cluster, eventually, merged, programs::repository, webhook::Authority, yaml,
};

use crate::stage::{assert_says, pod};

const OURS: &str = "charts/windlass";
const RELEASED: &str = "e2e/tests/stored/windlass-0.1.0.tgz";
const SMALL: &str = "{webhook: {replicas: 1}, scheduler: {replicas: 1}, controller: {replicas: 1}}";
const THEIR_OBJECTS: [&str; 2] = [
    "{apiVersion: scheduling.x-k8s.io/v1alpha1, kind: PodGroup, \
     metadata: {name: g, namespace: default}, spec: {minMember: 2}}",
    "{apiVersion: wgpolicyk8s.io/v1alpha2, kind: PolicyReport, \
     metadata: {name: r, namespace: default}, summary: {pass: 1}}",
];

struct Helm {
    program: &'static str,
    cluster: Cluster,
}

impl Helm {
    fn on_a_sandbox(program: &'static str, major: u8, story: &str) -> Self {
        let helm = Self {
            program,
            cluster: Cluster::sandbox(&format!("{story}-{major}"), &[]),
        };
        assert!(
            helm.run("version --short", "")
                .starts_with(&format!("v{major}."))
        );
        helm
    }

    #[track_caller]
    fn run(&self, line: &str, input: &str) -> String {
        self.cluster
            .run(self.program, &Vec::from_iter(line.split(' ')), input)
            .unwrap()
            .0
    }

    /// Returns the notes.
    #[track_caller]
    fn release(&self, chart: &str, changes: &Value) -> String {
        let line = format!(
            "upgrade --install windlass {chart} -n windlass-system --create-namespace --wait -f -"
        );
        self.run(&line, &merged(yaml(SMALL), changes).to_string())
    }

    /// The definitions of other projects and their objects, whole.
    fn theirs(&self) -> Vec<Value> {
        let mut objects = self.cluster.list(resources::DEFINITIONS);
        objects.retain(|definition| definition["spec"]["group"] != "windlass.dev");
        objects.extend(
            THEIR_OBJECTS.map(|object| merged(self.cluster.get(&yaml(object)), &SCHEDULERS_OWN)),
        );
        objects
    }

    fn create_their_objects(&self) -> Vec<Value> {
        self.cluster
            .run(
                "kubectl",
                &["wait", "--for=condition=Established", "crd", "--all"],
                "",
            )
            .unwrap();
        self.cluster.create_all(THEIR_OBJECTS.map(yaml));
        self.theirs()
    }

    /// As Kyverno's chart, it has the definitions among its templates, with schemas of its own.
    fn write_neighbour(&self) -> PathBuf {
        let chart = self.cluster.scratch.path().join("neighbour");
        fs::create_dir_all(chart.join("templates")).unwrap();
        fs::write(
            chart.join("Chart.yaml"),
            "{apiVersion: v2, name: neighbour, version: 1.0.0}",
        )
        .unwrap();

        for file in repository().join("manifests/shared").read_dir().unwrap() {
            for document in manifest::read_file(&file.unwrap().path()).unwrap() {
                let mut definition = document.object;
                definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["description"] =
                    "Theirs".into();
                let path = chart.join(format!(
                    "templates/{}.yaml",
                    definition["metadata"]["name"].text()
                ));
                fs::write(path, serde_saphyr::to_string(&definition).unwrap()).unwrap();
            }
        }
        chart
    }
}

/// Our scheduler keeps the status of every PodGroup.
static SCHEDULERS_OWN: std::sync::LazyLock<Value> = std::sync::LazyLock::new(|| {
    yaml("{status: null, metadata: {resourceVersion: null, managedFields: null}}")
});

fn live_beside_a_neighbour(helm: &Helm) {
    let commands = ["add-definitions gangs", "add-definitions reports"];
    assert_says(&helm.release(OURS, &json!({})), &commands);
    helm.run(
        &format!("install neighbour {}", helm.write_neighbour().display()),
        "",
    );
    let before = helm.create_their_objects();
    assert_eq!(before.len(), 5);

    assert!(
        !helm
            .release(OURS, &json!({"logFormat": "json"}))
            .contains("add-definitions")
    );
    helm.run("rollback windlass 1 -n windlass-system --wait", "");
    helm.run("uninstall windlass -n windlass-system --wait", "");
    helm.release(OURS, &json!({}));
    let added = helm
        .cluster
        .run(
            "kubectl-windlass",
            &["add-definitions", "gangs", "reports"],
            "",
        )
        .unwrap()
        .0;
    assert_eq!(added.matches("left as it is").count(), 3);

    // This is what Argo CD applies.
    let rendered = helm.run(
        "template windlass charts/windlass -n windlass-system --kube-version 1.34.0 --include-crds",
        "",
    );
    let apply = ["apply", "--server-side", "--force-conflicts", "-f", "-"];
    helm.cluster.run("kubectl", &apply, &rendered).unwrap();
    assert_eq!(helm.theirs(), before);
}

#[test]
fn helm_3_leaves_a_neighbour_s_definitions_alone_whoever_comes_first() {
    live_beside_a_neighbour(&Helm::on_a_sandbox("helm3", 3, "neighbour"));
}

#[test]
fn helm_4_leaves_a_neighbour_s_definitions_alone_whoever_comes_first() {
    live_beside_a_neighbour(&Helm::on_a_sandbox("helm", 4, "neighbour"));
}

/// With a given certificate, whose `caBundle` the released chart wrote.
fn upgrade_from_the_release(helm: &Helm) {
    let cluster = &helm.cluster;
    let authority = Authority::default();
    cluster.create(&yaml(
        "{apiVersion: v1, kind: Namespace, metadata: {name: windlass-system}}",
    ));
    cluster.create(&authority.secret("given"));
    let given =
        json!({"webhook": {"tls": {"existingSecret": "given", "caBundle": authority.pem()}}});

    helm.release(RELEASED, &given);
    let before = helm.create_their_objects();
    let policy = cluster.create(&yaml(
        "{apiVersion: windlass.dev/v1alpha1, kind: AdmissionPolicy, metadata: {name: p}, \
         spec: {defaults: {labels: {seen: 'yes'}}}}",
    ));
    let probe = pod("p", "metadata: {namespace: default}");
    let is_judged = || {
        cluster
            .dry_run(&probe)
            .map(|pod| pod["metadata"]["labels"]["seen"] == "yes")
    };
    eventually(|| {
        if (0..20).all(|_| is_judged() == Ok(true)) {
            Ok(())
        } else {
            Err("the policy is not in force")
        }
    });

    std::thread::scope(|scope| {
        let story = scope.spawn(|| {
            helm.run(
                "upgrade windlass charts/windlass -n windlass-system --wait --reuse-values",
                "",
            );
            let deployment = cluster.list(resources::DEPLOYMENTS).remove(0);
            assert_eq!(
                deployment["spec"]["template"]["spec"]["securityContext"]["runAsNonRoot"],
                true
            );
            helm.release(OURS, &given);
            helm.run("rollback windlass 1 -n windlass-system --wait", "");
        });
        while !story.is_finished() {
            assert_eq!(is_judged(), Ok(true));
            std::thread::sleep(std::time::Duration::from_millis(50));
        }
    });
    becomes(|| helm.theirs(), before);
    assert_eq!(
        cluster.get(&policy)["metadata"]["uid"],
        policy["metadata"]["uid"]
    );

    let flags = if helm.program == "helm3" {
        "--take-ownership"
    } else {
        "--take-ownership --force-conflicts"
    };
    let groups = cluster.list(resources::POD_GROUPS);
    helm.run(
        &format!(
            "install neighbour {} {flags}",
            helm.write_neighbour().display()
        ),
        "",
    );
    assert_eq!(
        cluster.get(&groups[0])["metadata"]["uid"],
        groups[0]["metadata"]["uid"]
    );
}

#[test]
fn helm_3_keeps_every_object_through_an_upgrade_from_0_1_0_and_back() {
    upgrade_from_the_release(&Helm::on_a_sandbox("helm3", 3, "released"));
}

#[test]
fn helm_4_keeps_every_object_through_an_upgrade_from_0_1_0_and_back() {
    upgrade_from_the_release(&Helm::on_a_sandbox("helm", 4, "released"));
}
