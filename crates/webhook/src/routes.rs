//! The HTTP side of a review: its refusals, metrics and audit line.

use std::{sync::Arc, time::Instant};

use axum::{
    Router,
    extract::{Request, State},
    response::{IntoResponse, Response},
    routing::post,
};
use http::{
    HeaderValue, StatusCode,
    header::{CONNECTION, CONTENT_TYPE, RETRY_AFTER},
};
use serde_json::Value;
use windlass_admission::{Decision, RemarkView, Review, Stage, Verdict, sidecar, wire};
use windlass_api::{json::Lenient, v1alpha1::Mode};
use windlass_server::{
    Server, audit,
    health::Gate,
    metrics::{Counter, Durations, Labelled},
};

use crate::{
    intake::{Intake, Refusal},
    judge::Judge,
    resolver::Undecided,
    stage::{ROUTES, Route},
};

/// An encoded AdmissionReview, with its verdict.
struct Answer {
    is_allowed: bool,
    body: Vec<u8>,
}

struct Handler {
    judge: Judge,
    server: Server,
    /// This gate is closed while this replica is out of date, and another is not.
    in_service: Gate,
    intake: Intake,
    reviews: Labelled<2, Counter>,
    durations: Durations<1>,
    violations: Labelled<3, Counter, String>,
    changes: Labelled<3, Counter, String>,
}

pub fn router(judge: Judge, server: &Server, in_service: Gate) -> Router {
    let metrics = &server.metrics;
    let handler = Arc::new(Handler {
        judge,
        server: server.clone(),
        in_service,
        intake: Intake::default(),
        reviews: metrics.add("windlass_admission_reviews", "Reviews, by path and outcome"),
        durations: metrics.durations(
            "windlass_admission_duration_seconds",
            "Time to answer a review",
        ),
        violations: metrics.add(
            "windlass_admission_violations",
            "Violations found, by policy, rule and mode",
        ),
        changes: metrics.add(
            "windlass_admission_changes",
            "Changes made, or that Enforce would make",
        ),
    });

    let mut router = Router::new();
    for route in ROUTES {
        let handle = move |State(handler): State<Arc<Handler>>, request: Request| async move {
            handler.handle(route, request).await
        };
        router = router.route(route.path, post(handle));
    }
    router.with_state(handler)
}

impl Handler {
    async fn handle(&self, Route { path, stage }: Route, request: Request) -> Response {
        let started = Instant::now();
        let result = self.review(stage, request).await;

        let outcome = outcome_label(&result);
        let mut response = match result {
            Ok(answer) => ([(CONTENT_TYPE, "application/json")], answer.body).into_response(),
            Err(refusal) => refuse(path, refusal),
        };

        // The caller must leave a kept connection before we close it, or a review that crosses the
        // close fails. It also goes on using a connection to a replica that has left the Service.
        if self.server.shutdown.is_cancelled() || !self.in_service.is_open() {
            let close = HeaderValue::from_static("close");
            response.headers_mut().insert(CONNECTION, close);
        }

        self.reviews
            .get_or_create(&[("path", path), ("outcome", outcome)])
            .inc();
        self.durations
            .get_or_create(&[("path", path)])
            .observe(started.elapsed().as_secs_f64());
        response
    }

    async fn review(&self, stage: Stage, request: Request) -> Result<Answer, Refusal> {
        if let Some(content_type) = request.headers().get(CONTENT_TYPE)
            && !content_type.as_bytes().starts_with(b"application/json")
        {
            let message = "send Content-Type: application/json";
            return Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message));
        }

        let received = self.intake.receive(request.into_body()).await?;
        let work = self.answer(stage, &received.body);
        let refusal = match self.intake.run_on_worker(work).await {
            Ok(answer) => return Ok(answer),
            Err(refusal) => refusal,
        };

        // An object that we cannot decode is denied, since an HTTP error might fail open.
        let is_undecodable = matches!(
            refusal.status,
            StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE
        );
        if is_undecodable && let Some(body) = wire::deny_unread(&received.body, &refusal.message) {
            return Ok(Answer {
                is_allowed: false,
                body,
            });
        }
        Err(refusal)
    }

    async fn answer(&self, stage: Stage, body: &[u8]) -> Result<Answer, Refusal> {
        let _permits = self.intake.reserve_for_decoding(body)?;
        let request = wire::decode(body)
            .map_err(|error| Refusal::new(StatusCode::BAD_REQUEST, error.to_string()))?;
        self.judge_review(stage, &request.review()).await
    }

    #[tracing::instrument(name = "review", level = "debug", skip_all, fields(
        uid = review.request["uid"].text(),
        ?stage,
        operation = review.operation,
        kind = review.request["kind"]["kind"].text(),
        namespace = review.namespace,
        name = review.name,
    ))]
    async fn judge_review(&self, stage: Stage, review: &Review<'_>) -> Result<Answer, Refusal> {
        let Decision { verdict, patch } = self
            .judge
            .decide(stage, review)
            .await
            .map_err(refusal_for)?;

        self.count(&verdict);
        let is_allowed = verdict.allowed();
        let has_effect = !is_allowed || !patch.is_empty();
        if has_effect && review.request["dryRun"] != true {
            log_decision(review, &verdict, &patch);
        }
        tracing::debug!(is_allowed, rules = ?deciding_rules(&verdict, &patch), "answered");

        let body = wire::encode(review.request, &verdict, &patch);
        Ok(Answer { is_allowed, body })
    }

    fn count(&self, verdict: &Verdict) {
        for change in &verdict.changes {
            self.changes.get_or_create(&labels(change.into())).inc();
        }

        for violation in &verdict.violations {
            // An object's name as a label would make a series of any name that users think of.
            let mut view = RemarkView::from(violation);
            if violation.cause.has_no_policy() {
                view.policy = "";
            }
            self.violations.get_or_create(&labels(view)).inc();
        }
    }
}

/// The API server tries again after a 429.
fn refusal_for(why: Undecided) -> Refusal {
    let status = match why {
        Undecided::Crowded => StatusCode::TOO_MANY_REQUESTS,
        _ => StatusCode::SERVICE_UNAVAILABLE,
    };
    Refusal::new(status, why.to_string())
}

fn labels(remark: RemarkView<'_>) -> [(&'static str, String); 3] {
    [
        ("policy", remark.policy.to_owned()),
        ("rule", remark.rule.to_owned()),
        ("mode", remark.mode.as_str().to_owned()),
    ]
}

fn outcome_label(result: &Result<Answer, Refusal>) -> &'static str {
    match result {
        Ok(answer) if answer.is_allowed => "allowed",
        Ok(_) => "denied",
        Err(refusal) if refusal.status == StatusCode::TOO_MANY_REQUESTS => "shed",
        Err(refusal) if refusal.status.is_client_error() => "malformed",
        Err(_) => "failed",
    }
}

fn refuse(path: &str, Refusal { status, message }: Refusal) -> Response {
    // The API server tries these again. A log line for each would only add to the load.
    if status == StatusCode::TOO_MANY_REQUESTS {
        return (status, [(RETRY_AFTER, "1")], message).into_response();
    }

    tracing::warn!(
        path,
        status = status.as_u16(),
        problem = message,
        "a review was not answered"
    );
    (status, message).into_response()
}

/// The line names the rules only, since their messages may quote the object.
fn log_decision(review: &Review<'_>, verdict: &Verdict, patch: &[Value]) {
    let rules = deciding_rules(verdict, patch);
    let name = if review.name.is_empty() {
        review.object["metadata"]["generateName"].text()
    } else {
        review.name
    };

    audit::log(audit::Entry {
        decision: if verdict.allowed() {
            "Mutated"
        } else {
            "Denied"
        },
        kind: &format!("{:.64}", review.request["kind"]["kind"].text()),
        object: format!("{:.64}/{name:.256}", review.namespace).trim_start_matches('/'),
        user: Some(&format!("{:.256}", review.user())),
        detail: &format!("{} by {:.1024}", review.operation, rules.join(", ")),
    });
}

/// Lists the rules that changed an allowed object, or that denied one.
fn deciding_rules(verdict: &Verdict, patch: &[Value]) -> Vec<String> {
    let remarks: Vec<RemarkView<'_>> = if verdict.allowed() {
        verdict.changes.iter().map(Into::into).collect()
    } else {
        verdict.violations.iter().map(Into::into).collect()
    };

    let mut rules = Vec::new();
    for remark in remarks {
        if remark.mode == Mode::Enforce {
            rules.push(format!("{} {}", remark.policy, remark.rule));
        }
    }
    if patch.iter().any(marks_injection) {
        rules.push("sidecars".to_owned());
    }

    rules.sort_unstable();
    rules.dedup();
    rules
}

/// The mark is added either with a whole map, or as one key of a map that exists.
fn marks_injection(operation: &Value) -> bool {
    operation["value"].get(sidecar::INJECTED).is_some()
        || operation["path"].text().ends_with("~1injected")
}
