//! Signatures that the real cosign has made, judged through `explain` with no cluster.

mod formats;
mod keyless;
mod registries;

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;
use windlass_api::json::Lenient;
use windlass_e2e::{merged, programs::command};

#[derive(Debug, PartialEq)]
enum Verdict {
    /// It holds the image that the pod would run.
    Admitted(String),
    Denied(String),
    /// It holds the warnings.
    Unchecked(String),
}

impl Verdict {
    fn is_admitted(&self) -> bool {
        matches!(self, Self::Admitted(_))
    }

    #[track_caller]
    fn assert_admitted(&self) {
        assert!(self.is_admitted(), "{self:?}");
    }

    #[track_caller]
    fn assert_denied(&self, part: &str) {
        let is_so = matches!(self, Self::Denied(text) if text.contains(part));
        assert!(is_so, "expected a denial with {part:?}: {self:?}");
    }

    #[track_caller]
    fn assert_unchecked(&self, part: &str) {
        let is_so = matches!(self, Self::Unchecked(text) if text.contains(part));
        assert!(is_so, "expected no verdict, for {part:?}: {self:?}");
    }
}

/// A policy for all of one registry, and the plugin's other files.
struct Judge {
    folder: TempDir,
    host: String,
}

impl Judge {
    fn new(host: &str, signer: &Value) -> Self {
        let judge = Self {
            folder: TempDir::new().unwrap(),
            host: host.to_owned(),
        };
        judge.require(&json!({"anyOf": [signer]}));
        judge.configure(&json!({"plainHttp": true}));
        judge
    }

    fn write(&self, name: &str, content: impl ToString) {
        fs::write(self.folder.path().join(name), content.to_string()).unwrap();
    }

    fn require(&self, entry: &Value) {
        let entry = merged(json!({"images": [format!("{}/*", self.host)]}), entry);
        let policy = json!({
            "apiVersion": "windlass.dev/v1alpha1",
            "kind": "AdmissionPolicy",
            "metadata": {"name": "signed"},
            "spec": {"require": {"signatures": [entry]}},
        });
        self.write("policy.json", policy);
    }

    fn configure(&self, settings: &Value) {
        self.write("registries.json", json!({&self.host: settings}));
    }

    /// `name` is below the registry's host.
    fn judge(&self, name: &str) -> Verdict {
        let container = json!({"name": "app", "image": format!("{}/{name}", self.host)});
        let spec = json!({"containers": [container]});
        let pod =
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": spec});
        self.write("pod.json", pod);

        let words =
            "explain -f pod.json --state policy.json --registry-config registries.json -o json";
        let mut plugin = command("kubectl-windlass");
        plugin
            .args(words.split(' '))
            .current_dir(self.folder.path());
        if self.folder.path().join("root.json").exists() {
            plugin.arg("--trusted-root=root.json");
        }
        let output = plugin.output().unwrap();

        let warnings = String::from_utf8(output.stderr).unwrap();
        let answer: Value = serde_json::from_slice(&output.stdout).expect(&warnings);
        let admission = &answer["results"][0]["admission"];
        assert_eq!(output.status.success(), admission["allowed"] == true);

        if admission["allowed"] == true {
            let image = &admission["mutated"]["spec"]["containers"][0]["image"];
            return Verdict::Admitted(image.text().to_owned());
        }
        match admission["violations"][0]["message"].as_str() {
            Some(message) => Verdict::Denied(message.to_owned()),
            None => Verdict::Unchecked(warnings),
        }
    }
}

fn digest_of(image: &str) -> &str {
    image.split_once('@').unwrap().1
}

/// The tag under which cosign keeps what belongs to an image.
fn tag_for(image: &str) -> String {
    digest_of(image).replace(':', "-")
}
