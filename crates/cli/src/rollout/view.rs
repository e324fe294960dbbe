//! What `rollout status` and `rollout history` print.

use serde::Serialize;
use serde_json::Value;
use windlass_api::{
    json::Lenient,
    pod::containers,
    v1alpha1::{CheckResult, PROMOTION},
};

use super::{Seen, number};
use crate::terminal::{self, Format, PLAIN};

fn images(revision: &Value) -> Vec<&str> {
    containers(&revision["spec"]["template"]["spec"])
        .map(|own| own.image())
        .collect()
}

fn lines(rows: impl IntoIterator<Item = String>) -> String {
    rows.into_iter()
        .map(|row| terminal::line(row.trim_end()) + "\n")
        .collect()
}

#[derive(Serialize)]
struct History<'a> {
    revisions: Vec<Revision<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Revision<'a> {
    revision: u64,
    replica_set: &'a str,
    images: Vec<&'a str>,
    change_cause: &'a str,
    /// `stable`, `updating`, `aborted` or `was stable`.
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<&'static str>,
}

fn standing(seen: &Seen, revision: &Value) -> Option<&'static str> {
    let metadata = &revision["metadata"];
    if metadata["name"] == *seen.status.stable_replica_set {
        Some("stable")
    } else if seen.is_aborted(revision) {
        Some("aborted")
    } else if seen
        .status
        .update
        .as_ref()
        .is_some_and(|update| metadata["name"] == *update.replica_set)
    {
        Some("updating")
    } else {
        metadata["annotations"][PROMOTION]
            .is_string()
            .then_some("was stable")
    }
}

fn tally(result: Option<&CheckResult>) -> String {
    let sampled = result.filter(|result| !result.message.is_empty());
    sampled
        .map(|result| {
            format!(
                ": {} good, {} bad; {}",
                result.successes, result.failures, result.message
            )
        })
        .unwrap_or_default()
}

pub(super) fn history(seen: &Seen, format: Format) -> anyhow::Result<()> {
    let revisions = seen.revisions.iter().rev().map(|own| Revision {
        revision: number(own),
        replica_set: own["metadata"]["name"].text(),
        images: images(own),
        change_cause: own["metadata"]["annotations"]["kubernetes.io/change-cause"].text(),
        status: standing(seen, own),
    });
    let history = History {
        revisions: revisions.collect(),
    };
    format.print(&history, |page| {
        let mut rows = vec![
            ["REVISION", "REPLICASET", "IMAGES", "CHANGE-CAUSE", "STATUS"]
                .map(str::to_owned)
                .to_vec(),
        ];
        rows.extend(history.revisions.iter().map(|own| {
            vec![
                own.revision.to_string(),
                own.replica_set.to_owned(),
                own.images.join(", "),
                own.change_cause.to_owned(),
                own.status.unwrap_or_default().to_owned(),
            ]
        }));
        terminal::table(&rows)
            .iter()
            .for_each(|row| page.add(&[(PLAIN, row)]));
    })
}

pub(super) fn status(seen: &Seen) -> String {
    let (spec, status) = (&seen.spec, &seen.status);
    let state = status.conditions.get("Ready").filter(|_| seen.is_current());
    let state = state.map_or_else(
        || "waiting for the controller".to_owned(),
        |own| format!("{}  {}", own.reason, own.message),
    );
    let mut rows = vec![format!(
        "rollout/{} ({:?}): {state}",
        seen.object["metadata"]["name"].text(),
        spec.strategy.r#type
    )];
    rows.extend(
        seen.conflict
            .iter()
            .map(|conflict| format!("DeploymentConflict: {conflict}")),
    );
    rows.extend(
        status
            .conditions
            .get("FailedOver")
            .map(|condition| format!("FailedOver: {}", condition.message)),
    );
    if let Some(held) = status
        .held
        .as_ref()
        .filter(|held| held.replicas > spec.replicas)
    {
        rows.push(format!(
            "replicas: held at {} until the HPA sees all of the load again",
            held.replicas
        ));
    }
    rows.extend(
        status
            .weight
            .map(|percent| format!("traffic: {}% stable, {percent}% new", 100 - percent)),
    );
    if let Some(update) = &status.update {
        for (index, step) in (0..).zip(&update.steps) {
            let mark = match index.cmp(&update.step) {
                std::cmp::Ordering::Less => "done",
                std::cmp::Ordering::Equal if update.aborted.is_some() => "FAIL",
                std::cmp::Ordering::Equal => "now",
                std::cmp::Ordering::Greater => "",
            };
            let result = update.checks.iter().find(|result| result.step == index);
            rows.push(format!(
                "  {mark:<4} {:>2}. {step}{}",
                index + 1,
                tally(result)
            ));
        }
        for background in &update.background_checks {
            rows.push(format!(
                "  background check {}{}",
                background.check.name,
                tally(background.result.as_ref())
            ));
        }
    }
    let mut table = vec![
        ["REVISION", "ROLE", "AVAILABLE", "IMAGES"]
            .map(str::to_owned)
            .to_vec(),
    ];
    for own in &seen.revisions {
        let role = match own["metadata"]["name"].text() {
            name if name == status.stable_replica_set => "stable",
            name if status
                .update
                .as_ref()
                .is_some_and(|update| update.replica_set == name) =>
            {
                "new"
            }
            _ if own["spec"]["replicas"] == 0 => continue,
            _ => "old",
        };
        let available = format!(
            "{}/{}",
            own["status"]["availableReplicas"].as_i64().unwrap_or(0),
            own["spec"]["replicas"]
        );
        table.push(vec![
            number(own).to_string(),
            role.to_owned(),
            available,
            images(own).join(", "),
        ]);
    }
    lines(rows.into_iter().chain(terminal::table(&table)))
}
