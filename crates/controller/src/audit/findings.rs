//! What an audit has found, as the bodies of PolicyReports.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::{Value, json};
use windlass_admission::audit::{Audited, Finding, RESTART_MENDS, Standing};
use windlass_api::{json::Lenient, v1alpha1::AuditSummary};

/// The most results that one report lists. Its summary counts them all.
const MAX_RESULTS: usize = 500;
const MAX_MESSAGE: usize = 1024;

#[derive(Default)]
struct Report {
    failures: Vec<Value>,
    skips: Vec<Value>,
    pass: i64,
    fail: i64,
    skip: i64,
}

impl Report {
    fn into_body(self) -> Value {
        let Self {
            failures,
            skips,
            pass,
            fail,
            skip,
        } = self;
        let results = Vec::from_iter(failures.into_iter().chain(skips).take(MAX_RESULTS));
        json!({
            "summary": {"pass": pass, "fail": fail, "warn": 0, "error": 0, "skip": skip},
            "results": results,
        })
    }
}

#[derive(Default)]
pub struct Findings {
    /// The reports by namespace. The one for the cluster is under the empty name.
    reports: BTreeMap<String, Report>,
    /// The counts by the name of the policy.
    counts: BTreeMap<Arc<str>, AuditSummary>,
}

fn clipped(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_MESSAGE)]
}

fn result(object: &Value, finding: &Finding) -> Value {
    let Finding {
        violation,
        standing,
    } = finding;
    let metadata = &object["metadata"];
    let mut subject = json!({"apiVersion": object["apiVersion"], "kind": object["kind"]});
    for key in ["namespace", "name", "uid"] {
        if metadata[key].is_string() {
            subject[key] = metadata[key].clone();
        }
    }

    let mut result = json!({
        "source": "windlass",
        "policy": violation.policy,
        "rule": violation.rule,
        "result": "fail",
        "message": clipped(&violation.message),
        "properties": {"field": clipped(&violation.field.to_string())},
        "resources": [subject],
    });
    match standing {
        Standing::Failing => {}
        Standing::RestartMends => {
            result["message"] = format!("{} ({RESTART_MENDS})", clipped(&violation.message)).into();
            result["properties"]["restartMends"] = "true".into();
        }
        Standing::Waived(exception) => {
            result["result"] = "skip".into();
            result["properties"]["exception"] = json!(exception);
        }
    }
    result
}

impl Findings {
    pub fn add(&mut self, object: &Value, outcomes: Vec<Audited>) {
        for Audited { policy, findings } in outcomes {
            let report = self
                .reports
                .entry(object["metadata"]["namespace"].text().to_owned())
                .or_default();
            let counts = self.counts.entry(policy).or_default();
            let has =
                |standing: Standing| findings.iter().any(|finding| finding.standing == standing);

            if has(Standing::Failing) {
                counts.fail += 1;
            } else if has(Standing::RestartMends) {
                counts.fail += 1;
                counts.restart_mends += 1;
            } else if findings.is_empty() {
                counts.pass += 1;
                report.pass += 1;
            } else {
                counts.skip += 1;
            }

            for finding in &findings {
                let (count, listed) = match finding.standing {
                    Standing::Waived(_) => (&mut report.skip, &mut report.skips),
                    _ => (&mut report.fail, &mut report.failures),
                };
                *count += 1;
                if listed.len() < MAX_RESULTS {
                    listed.push(result(object, finding));
                }
            }
        }
    }

    pub fn counts(&self, policy: &str) -> AuditSummary {
        self.counts.get(policy).cloned().unwrap_or_default()
    }

    /// The `summary` and `results` for each namespace in which a policy applies. Failures are
    /// listed first.
    pub fn into_reports(self) -> BTreeMap<String, Value> {
        self.reports
            .into_iter()
            .map(|(namespace, report)| (namespace, report.into_body()))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use windlass_admission::{Catalog, Facts, audit::Audit, bare_namespace};

    use super::*;

    #[test]
    fn a_report_is_capped_and_still_counts_everything() {
        let mut catalog = Catalog::default();
        catalog.apply(
            "AdmissionPolicy",
            json!({
                "metadata": {"name": "team"},
                "spec": {"require": {"labels": [{"key": "team"}]}},
            }),
        );
        let set = catalog.set();
        let namespace = bare_namespace("shop");
        let ranges = Default::default();
        let facts = Facts::new(
            &namespace,
            &ranges,
            Default::default(),
            jiff::Timestamp::UNIX_EPOCH,
        );

        let mut findings = Findings::default();
        for index in 0..3000 {
            let labels = if index % 3 == 0 {
                json!({"team": "a"})
            } else {
                json!({})
            };
            let metadata =
                json!({"name": index.to_string(), "namespace": "shop", "labels": labels});
            let pod = json!({
                "apiVersion": "v1",
                "kind": "Pod",
                "metadata": metadata,
                "spec": {"containers": []},
            });
            findings.add(&pod, Audit::new(&set).judge(&pod, "pods", &facts));
        }

        assert_eq!(
            findings.counts("team"),
            AuditSummary {
                pass: 1000,
                fail: 2000,
                ..AuditSummary::default()
            }
        );
        let report = &findings.into_reports()["shop"];
        assert_eq!(report["results"].items().len(), MAX_RESULTS);
        assert_eq!(report["summary"]["fail"], 2000);
    }
}
