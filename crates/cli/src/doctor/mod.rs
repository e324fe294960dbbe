//! `doctor`: whether Windlass is installed and works, and how to fix what does not.

mod admission;
mod definitions;
mod deployments;
mod finding;
mod leader;
mod leftovers;
mod registries;
mod webhook;

use serde::Serialize;
use serde_json::{Value, json};
use windlass_api::{GROUP, json::Lenient, version::KubeVersion};
use windlass_client::{ApiError, ApiResult, rest::Url};
use windlass_preview::refusal::Refusal;

use self::finding::{Finding, Grade};
use crate::{
    definitions::Feature,
    session::Session,
    terminal::{BAD, DOUBTFUL, FAINT, GOOD, Output, PLAIN, Page},
};

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(clap::Args)]
#[command(after_help = "Examples:
  # The dry-run pod goes to the namespace shop
  kubectl windlass doctor -n shop")]
pub struct Args {
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct Check {
    name: String,
    #[serde(flatten)]
    finding: Finding,
}

struct Doctor<'a> {
    session: &'a Session,
    checks: Vec<Check>,
}

/// Returns whether no check failed.
pub async fn run(args: &Args, session: &Session) -> anyhow::Result<bool> {
    let server_info = Url::raw("/version").require(&session.client).await?;
    let mut doctor = Doctor {
        session,
        checks: Vec::new(),
    };

    doctor.record("kubernetes", Ok(kubernetes_version(&server_info)));
    doctor.record("definitions", doctor.definitions().await);
    for (name, feature) in [("gangs", Feature::Gangs), ("reports", Feature::Reports)] {
        doctor.record(name, doctor.shared_definitions(feature, name).await);
    }
    let has_controller = doctor.check_deployments().await;
    doctor.record("policies", doctor.policies().await);
    doctor.record("dry-run pod", doctor.dry_run_pod().await);
    if let Some(result) = doctor.registries().await.transpose() {
        doctor.record("registries", result);
    }
    doctor.check_leftovers(has_controller).await;

    let checks = doctor.checks;
    let answer = json!({"checks": checks});
    args.output
        .format
        .print(&answer, |page| show(page, &checks))?;
    Ok(checks
        .iter()
        .all(|check| check.finding.grade != Grade::Failed))
}

fn show(page: &mut Page, checks: &[Check]) {
    for Check { name, finding } in checks {
        let mark = match finding.grade {
            Grade::Ok => (GOOD, "ok    "),
            Grade::Warning => (DOUBTFUL, "warn  "),
            Grade::Failed => (BAD, "FAIL  "),
        };
        page.add(&[mark, (PLAIN, &format!("{name:<18} {}", finding.message))]);

        if let Some(fix) = &finding.fix {
            page.add(&[(FAINT, &format!("{:>24} ", "fix:")), (PLAIN, fix)]);
        }
    }
}

fn kubernetes_version(server_info: &Value) -> Finding {
    let git_version = server_info["gitVersion"].text();
    let version = KubeVersion::of_server(server_info).unwrap_or_default();

    match version.caveat() {
        None => Finding::ok(git_version),
        Some(_) if version < KubeVersion::OLDEST => Finding::failed(
            format!("{git_version} is too old"),
            format!("upgrade to {} or later", KubeVersion::OLDEST),
        ),
        Some(caveat) => Finding::warning(caveat, "upgrade Windlass"),
    }
}

/// Returns `None` if the API server has not answered.
fn refusal_in(error: &ApiError) -> Option<Refusal> {
    Some(Refusal {
        code: error.code()?,
        message: error.to_string(),
    })
}

fn is_our_webhook(name: &str) -> bool {
    name.ends_with(&format!(".{GROUP}"))
}

impl Doctor<'_> {
    fn record(&mut self, name: &str, result: ApiResult<Finding>) {
        self.checks.push(Check {
            name: name.to_owned(),
            finding: result.unwrap_or_else(|error| Finding::of_error(&error)),
        });
    }

    /// Returns null if the object does not exist.
    async fn get(&self, url: Url) -> ApiResult<Value> {
        Ok(url.get(&self.session.client).await?.unwrap_or_default())
    }

    async fn list(&self, url: Url) -> ApiResult<Vec<Value>> {
        let mut objects = Vec::new();
        url.list(&self.session.client, |object| objects.push(object))
            .await?;
        Ok(objects)
    }

    async fn dry_run(&self, collection: Url, object: &Value) -> ApiResult<Value> {
        collection
            .query("dryRun", "All")
            .post(&self.session.client, object)
            .await
    }
}
