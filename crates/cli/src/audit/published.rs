//! The controller's last audit of one namespace, for a user who may not read the policies.

use serde_json::Value;
use windlass_admission::audit::RESTART_MENDS;
use windlass_api::{json::Lenient, resources};
use windlass_preview::Identity;

use super::report::{Report, Reported};
use crate::{session::Session, terminal};

const NO_REPORT: &str = "everything: you may not read the policies, and the namespace has no \
    PolicyReport named windlass. Either no policy applies here, or the audit is off, or an \
    administrator has yet to run `kubectl windlass add-definitions reports`";

pub async fn read(session: &Session) -> anyhow::Result<Report> {
    let mut report = Report::default();
    report.read_from = Some("the controller's PolicyReport");

    let url = session
        .collection(resources::POLICY_REPORTS)
        .join("windlass");
    let Some(published) = session.get(url).await? else {
        report.not_audited.insert(NO_REPORT.to_owned());
        report.is_partial = true;
        return Ok(report);
    };
    terminal::note(
        "you may not read the policies, so this is the controller's last audit, \
         which may lack recent changes and does not say which rules it has left out",
    );

    let results = published["results"].items();
    for of_object in results.chunk_by(|one, other| one["resources"] == other["resources"]) {
        let object = identity(&of_object[0]["resources"][0]);
        report.add_findings(&object, of_object.iter().map(reported));
    }

    let count = |key: &str| published["summary"][key].as_u64().unwrap_or(0);
    let unlisted = (count("fail") + count("skip")).saturating_sub(results.len() as u64);
    if unlisted > 0 {
        let gap = format!("{unlisted} more findings, for which the report has no room");
        report.not_audited.insert(gap);
    }
    Ok(report)
}

fn identity(subject: &Value) -> Identity {
    let text = |key: &str| subject[key].text().to_owned();
    Identity {
        api_version: text("apiVersion"),
        kind: text("kind"),
        namespace: text("namespace"),
        name: text("name"),
    }
}

fn reported(result: &Value) -> Reported {
    let properties = &result["properties"];
    let remark = format!(" ({RESTART_MENDS})");
    Reported {
        policy: result["policy"].text().into(),
        rule: result["rule"].text().into(),
        mode: None,
        field: properties["field"].text().to_owned(),
        message: result["message"]
            .text()
            .trim_end_matches(&remark)
            .to_owned(),
        restart_mends: properties["restartMends"] == "true",
        exception: properties["exception"].as_str().map(Into::into),
    }
}
