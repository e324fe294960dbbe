//! What an audit has found, as the bodies of PolicyReports.

use std::{cell::LazyCell, collections::BTreeMap, sync::Arc};

use serde::Serialize;
use serde_json::{Value, json};
use windlass_admission::audit::{Audited, Finding, RESTART_MENDS, Standing};
use windlass_api::{json::Lenient, pool::Pool, v1alpha1::AuditSummary};

/// The most results that one report lists. Its summary counts them all.
const MAX_RESULTS: usize = 500;
const MAX_MESSAGE: usize = 1024;

/// One result of a report. There can be a hundred thousand, so its parts are shared.
struct Listed {
    subject: Arc<Subject>,
    detail: Arc<Detail>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Subject {
    api_version: Box<str>,
    kind: Box<str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<Box<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<Box<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    uid: Option<Box<str>>,
}

/// What is wrong, whichever object it is wrong with.
#[derive(PartialEq, Eq, Hash)]
struct Detail {
    policy: Arc<str>,
    rule: Arc<str>,
    message: Box<str>,
    field: Box<str>,
    standing: Standing,
}

#[derive(Default)]
struct Report {
    failures: Vec<Listed>,
    skips: Vec<Listed>,
    pass: i64,
    fail: i64,
    skip: i64,
}

impl Report {
    fn body(&self) -> Value {
        let listed = self.failures.iter().chain(&self.skips).take(MAX_RESULTS);
        json!({
            "summary": {"pass": self.pass, "fail": self.fail, "warn": 0, "error": 0, "skip": self.skip},
            "results": Value::from_iter(listed.map(Listed::result)),
        })
    }
}

#[derive(Default)]
pub struct Findings {
    /// The reports by namespace. The one for the cluster is under the empty name.
    reports: BTreeMap<String, Report>,
    /// The counts by the name of the policy.
    counts: BTreeMap<Arc<str>, AuditSummary>,
    details: Pool<Detail>,
}

fn clipped(text: &str) -> Box<str> {
    text[..text.floor_char_boundary(MAX_MESSAGE)].into()
}

impl Subject {
    fn of(object: &Value) -> Self {
        let metadata = |key: &str| object["metadata"][key].as_str().map(Box::from);
        Self {
            api_version: object["apiVersion"].text().into(),
            kind: object["kind"].text().into(),
            namespace: metadata("namespace"),
            name: metadata("name"),
            uid: metadata("uid"),
        }
    }
}

impl Detail {
    fn of(
        Finding {
            violation,
            standing,
        }: Finding,
    ) -> Self {
        Self {
            message: clipped(&violation.message),
            field: clipped(&violation.field.to_string()),
            policy: violation.policy,
            rule: violation.rule,
            standing,
        }
    }
}

impl Listed {
    fn result(&self) -> Value {
        let detail = &*self.detail;
        let mut result = json!({
            "source": "windlass",
            "policy": detail.policy,
            "rule": detail.rule,
            "result": "fail",
            "message": detail.message,
            "properties": {"field": detail.field},
            "resources": [self.subject],
        });

        match &detail.standing {
            Standing::Failing => {}
            Standing::RestartMends => {
                result["message"] = format!("{} ({RESTART_MENDS})", detail.message).into();
                result["properties"]["restartMends"] = "true".into();
            }
            Standing::Waived(exception) => {
                result["result"] = "skip".into();
                result["properties"]["exception"] = json!(exception);
            }
        }
        result
    }
}

impl Findings {
    pub fn add(&mut self, object: &Value, outcomes: Vec<Audited>) {
        let subject = LazyCell::new(|| Arc::new(Subject::of(object)));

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

            for finding in findings {
                let (count, listed) = match finding.standing {
                    Standing::Waived(_) => (&mut report.skip, &mut report.skips),
                    _ => (&mut report.fail, &mut report.failures),
                };
                *count += 1;
                if listed.len() < MAX_RESULTS {
                    listed.push(Listed {
                        subject: Arc::clone(&subject),
                        detail: self.details.share(Detail::of(finding)),
                    });
                }
            }
        }
    }

    pub fn counts(&self, policy: &str) -> AuditSummary {
        self.counts.get(policy).cloned().unwrap_or_default()
    }

    /// The namespaces in which a policy applies.
    pub fn namespaces(&self) -> impl Iterator<Item = &str> {
        self.reports.keys().map(String::as_str)
    }

    /// The `summary` and `results` of one namespace. Failures are listed first.
    pub fn report(&self, namespace: &str) -> Value {
        self.reports
            .get(namespace)
            .map(Report::body)
            .unwrap_or_default()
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
        let report = findings.report("shop");
        assert_eq!(report["results"].items().len(), MAX_RESULTS);
        assert_eq!(report["summary"]["fail"], 2000);
    }
}
