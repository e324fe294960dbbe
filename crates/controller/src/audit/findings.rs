//! What an audit has found, as the bodies of PolicyReports. Pure.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::{Value, json};
use windlass_admission::Violation;
use windlass_api::json::Lenient;

/// The most failures that one report lists. Its summary counts them all.
const MAX_RESULTS: usize = 500;
const MAX_MESSAGE: usize = 1024;

#[derive(Default)]
struct Report {
    results: Vec<Value>,
    pass: i64,
    fail: i64,
}

#[derive(Default)]
pub struct Findings {
    /// By namespace; the empty one is the cluster's.
    reports: BTreeMap<String, Report>,
    /// By policy: the objects that pass, and those that fail.
    counts: BTreeMap<Arc<str>, (i64, i64)>,
}

impl Findings {
    pub fn add(&mut self, object: &Value, outcomes: Vec<(Arc<str>, Vec<Violation>)>) {
        let metadata = &object["metadata"];
        for (policy, violations) in outcomes {
            let report = self.reports.entry(metadata["namespace"].text().to_owned()).or_default();
            let (pass, fail) = self.counts.entry(policy).or_default();
            *if violations.is_empty() { pass } else { fail } += 1;
            report.pass += i64::from(violations.is_empty());
            report.fail += violations.len() as i64;
            for own in violations.into_iter().take(MAX_RESULTS - report.results.len()) {
                let mut subject = json!({"apiVersion": object["apiVersion"], "kind": object["kind"]});
                for key in ["namespace", "name", "uid"].into_iter().filter(|key| metadata[key].is_string()) {
                    subject[key] = metadata[key].clone();
                }
                report.results.push(json!({
                    "source": "windlass",
                    "policy": own.policy,
                    "rule": own.rule,
                    "result": "fail",
                    "message": own.message[..own.message.floor_char_boundary(MAX_MESSAGE)],
                    "properties": {"field": own.field[..own.field.floor_char_boundary(MAX_MESSAGE)]},
                    "resources": [subject],
                }));
            }
        }
    }

    pub fn counts(&self, policy: &str) -> (i64, i64) {
        self.counts.get(policy).copied().unwrap_or_default()
    }

    /// The `summary` and `results` for each namespace in which a policy applies.
    pub fn into_reports(self) -> BTreeMap<String, Value> {
        let body = |Report { results, pass, fail }| json!({"summary": {"pass": pass, "fail": fail, "warn": 0, "error": 0, "skip": 0}, "results": results});
        self.reports.into_iter().map(|(namespace, report)| (namespace, body(report))).collect()
    }
}

#[cfg(test)]
mod tests {
    use windlass_admission::{Catalog, Surroundings, bare_namespace};

    use super::*;

    #[test]
    fn a_report_is_capped_and_still_counts_everything() {
        let mut catalog = Catalog::default();
        catalog.apply(
            "AdmissionPolicy",
            json!({"metadata": {"name": "team"}, "spec": {"require": {"labels": [{"key": "team"}]}}}),
        );
        let (set, namespace, ranges) = (catalog.set(), bare_namespace("shop"), Default::default());
        let around = Surroundings::new(&namespace, &ranges, jiff::Timestamp::UNIX_EPOCH);
        let mut findings = Findings::default();
        for index in 0..3000 {
            let labels = if index % 3 == 0 { json!({"team": "a"}) } else { json!({}) };
            let metadata = json!({"name": index.to_string(), "namespace": "shop", "labels": labels});
            let pod =
                json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": []}});
            findings.add(&pod, set.audit(&pod, "pods", &around));
        }
        assert_eq!(findings.counts("team"), (1000, 2000));
        let report = &findings.into_reports()["shop"];
        assert_eq!(
            (report["results"].items().len(), &report["summary"]["fail"]),
            (MAX_RESULTS, &json!(2000))
        );
    }
}
