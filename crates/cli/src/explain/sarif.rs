//! Findings in SARIF 2.1.0, with the properties that GitHub's code scanning requires.

use std::{collections::BTreeSet, path::Path};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use windlass_preview::Location;

use super::findings::Finding;

const SCHEMA: &str = "https://json.schemastore.org/sarif-2.1.0.json";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'/')
    .remove(b'-')
    .remove(b'.')
    .remove(b'_');

pub fn of(findings: &[Finding]) -> String {
    let ids: BTreeSet<&str> = findings.iter().map(|finding| &*finding.rule).collect();
    let driver = json!({
        "name": "Windlass",
        "semanticVersion": env!("CARGO_PKG_VERSION"),
        "rules": Vec::from_iter(ids.into_iter().map(rule)),
    });
    let results = Vec::from_iter(findings.iter().map(result));

    let run = json!({"tool": {"driver": driver}, "results": results});
    format!(
        "{:#}\n",
        json!({"$schema": SCHEMA, "version": "2.1.0", "runs": [run]})
    )
}

fn rule(id: &str) -> Value {
    let description = match id.strip_prefix("windlass:") {
        Some(name) => format!("A result of kubectl windlass explain: {name}."),
        None => format!("An object is at odds with the policy and part {id}."),
    };
    json!({
        "id": id,
        "shortDescription": {"text": id},
        "fullDescription": {"text": description},
        "help": {"text": "Run kubectl windlass explain on the file to see the whole answer."},
    })
}

fn result(finding: &Finding) -> Value {
    let location = |Location { file, line }: &Location| {
        json!({"physicalLocation": {
            "artifactLocation": {"uri": uri(file)},
            "region": {"startLine": line.max(&1)},
        }})
    };
    json!({
        "ruleId": finding.rule,
        "level": finding.level,
        "message": {"text": finding.message},
        "locations": Vec::from_iter(finding.location.iter().map(location)),
    })
}

/// Code scanning finds a file by its path in the repository, which is taken to start here.
fn uri(file: &str) -> String {
    let here = std::env::current_dir().unwrap_or_default();
    let path = Path::new(file);
    let path = path
        .strip_prefix(here)
        .or(path.strip_prefix("."))
        .unwrap_or(path);

    let text = path
        .to_string_lossy()
        .replace(std::path::MAIN_SEPARATOR, "/");
    let escaped = utf8_percent_encode(text.trim_start_matches('/'), ESCAPED);
    if path.is_absolute() {
        format!("file:///{escaped}")
    } else {
        escaped.to_string()
    }
}
