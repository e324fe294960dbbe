//! `queues`: a bar for each team and quota.

use std::path::PathBuf;

use anyhow::Context;
use serde::Serialize;
use serde_json::Value;
use windlass_api::{
    decode::typed,
    json::Lenient,
    packed::Packing,
    quantity::Quantity,
    resources::QUEUES,
    v1alpha1::{QueueStatus, QuotaStatus},
};
use windlass_client::rest::Url;
use windlass_placement::QueueReport;

use crate::{
    conditions, connection,
    source::{Source, live::Part},
    terminal::{BAD, BOLD, DOUBTFUL, FAINT, GOOD, Output, PLAIN, Page},
};

const BAR_WIDTH: usize = 32;

#[derive(clap::Args)]
#[command(
    after_help = "In a bar, # is used within the guarantee, + is borrowed, and - is guaranteed and idle. The whole bar is
what the quota's nodes have."
)]
pub struct Args {
    /// Work offline, with these files as the cluster [default: show the Queues' status]
    #[arg(long, value_name = "PATH", num_args = 1..)]
    state: Vec<PathBuf>,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct Team {
    name: String,
    waiting: i64,
    quotas: Vec<QuotaStatus>,
    /// Why the Queue is not in effect.
    #[serde(skip_serializing_if = "Option::is_none")]
    problem: Option<String>,
    #[serde(rename = "scaledDown", skip_serializing_if = "Option::is_none")]
    scaling: Option<String>,
}

impl From<QueueReport> for Team {
    fn from(report: QueueReport) -> Self {
        Self {
            name: report.name.to_string(),
            waiting: report.status.waiting,
            quotas: report.status.quotas,
            problem: report.problem,
            scaling: report.scaling,
        }
    }
}

impl Team {
    fn of_stored(queue: &Value) -> Self {
        let status: QueueStatus = typed(&queue["status"]).unwrap_or_default();
        let message_if = |kind, truth: &str| {
            let condition =
                conditions::find(queue, kind).filter(|found| found["status"] == truth)?;
            Some(condition["message"].text().to_owned())
        };

        let problem = if queue["metadata"]["generation"] == status.observed_generation {
            message_if("Ready", "False")
        } else {
            Some(
                "no scheduler has read it as it is now; check that one runs, with FairShare"
                    .to_owned(),
            )
        };
        Self {
            name: queue["metadata"]["name"].text().to_owned(),
            waiting: status.waiting,
            quotas: status.quotas,
            scaling: message_if("ScaledDown", "True"),
            problem,
        }
    }
}

/// Returns whether every Queue is in effect.
pub fn run(args: &Args, connection: &connection::Flags) -> anyhow::Result<bool> {
    let teams: Vec<Team> = if args.state.is_empty() {
        let stored = connection.connected(async |session| {
            let listed = Url::all(QUEUES).list_as::<Value>(&session.client).await;
            listed.context("cannot list the Queues; to work offline, pass --state")
        })?;
        stored.iter().map(Team::of_stored).collect()
    } else {
        let source = Source {
            state: args.state.clone(),
            scheduler_config: None,
        };
        let cluster = source.read(connection, Part::All, Packing::On, &[])?;
        let mut state = source.build(cluster, connection.kube_version)?;
        state
            .scheduler
            .queue_reports()
            .into_iter()
            .map(Team::from)
            .collect()
    };

    args.output
        .format
        .print(&teams, |page| show(page, &teams))?;
    Ok(teams.iter().all(|team| team.problem.is_none()))
}

fn show(page: &mut Page, teams: &[Team]) {
    if teams.is_empty() {
        page.add(&[(
            PLAIN,
            "There is no Queue, so pods go by priority and age alone.",
        )]);
    }

    for team in teams {
        page.add(&[
            (BOLD, &team.name),
            (PLAIN, &format!(": {} waiting", team.waiting)),
        ]);
        for quota in &team.quotas {
            show_bar(page, quota);
        }
        if let Some(problem) = &team.problem {
            page.note(BAD, "problem", problem);
        }
        if let Some(scaling) = &team.scaling {
            page.note(DOUBTFUL, "scaled", scaling);
        }
    }
}

fn show_bar(page: &mut Page, quota: &QuotaStatus) {
    let number = |text: &str| text.parse().map_or(0.0, Quantity::approximate);
    let whole = number(&quota.capacity).max(number(&quota.used));
    let cells =
        |text: &str| ((number(text) / whole * BAR_WIDTH as f64).ceil() as usize).min(BAR_WIDTH);
    let used = cells(&quota.used);
    let guaranteed = cells(&quota.guaranteed);

    let mut words = format!(
        "] {} of {} {}, {} guaranteed",
        quota.used, quota.capacity, quota.name, quota.guaranteed
    );
    if quota.borrowed != "0" {
        words += &format!(", {} borrowed", quota.borrowed);
    }
    if let Some(limit) = &quota.limit {
        words += &format!(", limit {limit}");
    }

    page.add(&[
        (PLAIN, "  ["),
        (GOOD, &"#".repeat(used.min(guaranteed))),
        (DOUBTFUL, &"+".repeat(used.saturating_sub(guaranteed))),
        (FAINT, &"-".repeat(guaranteed.saturating_sub(used))),
        (PLAIN, &" ".repeat(BAR_WIDTH - used.max(guaranteed))),
        (PLAIN, &words),
    ]);
}
