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
use windlass_admission::{Entry, Review, Verdict, sidecar, wire};
use windlass_api::{json::Lenient, v1alpha1::Mode};
use windlass_service::{
    Server, audit,
    health::Gate,
    metrics::{Counter, Durations, Labelled},
};

use crate::{
    intake::{Intake, Refusal},
    judge::{Judge, Stage},
};

pub const PATHS: [(&str, Stage); 4] = [
    ("/mutate", Stage::Mutate),
    ("/validate", Stage::Validate(None)),
    ("/validate/enforce", Stage::Validate(Some(Entry::Enforce))),
    ("/validate/advise", Stage::Validate(Some(Entry::Advise))),
];

struct Shared {
    judge: Arc<Judge>,
    server: Server,
    /// Closed while this replica is out of date, and another is not.
    is_needed: Gate,
    intake: Intake,
    reviews: Labelled<2, Counter>,
    durations: Durations<1>,
    violations: Labelled<3, Counter, String>,
    changes: Labelled<3, Counter, String>,
}

pub fn router(judge: Arc<Judge>, server: &Server, is_needed: Gate) -> Router {
    let metrics = &server.metrics;
    let shared = Arc::new(Shared {
        judge,
        server: server.clone(),
        is_needed,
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
    let route = |router: Router<_>, (path, stage)| {
        router.route(
            path,
            post(
                move |State(shared): State<Arc<Shared>>, request: Request| async move {
                    shared.handle(path, stage, request).await
                },
            ),
        )
    };
    PATHS
        .into_iter()
        .fold(Router::new(), route)
        .with_state(shared)
}

impl Shared {
    async fn handle(&self, path: &'static str, stage: Stage, request: Request) -> Response {
        let started = Instant::now();
        let (outcome, mut response) = match self.review(stage, request).await {
            Ok((allowed, body)) => (
                if allowed { "allowed" } else { "denied" },
                ([(CONTENT_TYPE, "application/json")], body).into_response(),
            ),
            // The API server tries again. A log line for each would only add to the load.
            Err((status @ StatusCode::TOO_MANY_REQUESTS, message)) => (
                "shed",
                (status, [(RETRY_AFTER, "1")], message).into_response(),
            ),
            Err((status, message)) => {
                tracing::warn!(
                    path,
                    status = status.as_u16(),
                    problem = message,
                    "a review was not answered"
                );
                (
                    if status.is_client_error() {
                        "malformed"
                    } else {
                        "failed"
                    },
                    (status, message).into_response(),
                )
            }
        };
        // The caller must leave a kept connection before we close it, or a review that crosses the close fails.
        // It also goes on using one to a replica that has left the Service.
        if self.server.shutdown.is_cancelled() || !self.is_needed.is_open() {
            response
                .headers_mut()
                .insert(CONNECTION, HeaderValue::from_static("close"));
        }
        self.reviews
            .get_or_create(&[("path", path), ("outcome", outcome)])
            .inc();
        self.durations
            .get_or_create(&[("path", path)])
            .observe(started.elapsed().as_secs_f64());
        response
    }

    async fn review(&self, stage: Stage, request: Request) -> Result<(bool, Vec<u8>), Refusal> {
        let kind = request
            .headers()
            .get(CONTENT_TYPE)
            .map_or(&b"application/json"[..], |kind| kind.as_bytes());
        if !kind.starts_with(b"application/json") {
            return Err((
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                "send Content-Type: application/json".to_owned(),
            ));
        }
        let received = self.intake.receive(request.into_body()).await?;
        match self
            .intake
            .in_turn(self.answer(stage, &received.body))
            .await
        {
            Err((status @ (StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE), why)) => {
                wire::deny_unread(&received.body, &why)
                    .map(|denial| (false, denial))
                    .ok_or((status, why))
            }
            outcome => outcome,
        }
    }

    async fn answer(&self, stage: Stage, body: &[u8]) -> Result<(bool, Vec<u8>), Refusal> {
        let _room = self.intake.make_room(body)?;
        let [fields, object, old_object] =
            wire::decode(body).map_err(|why| (StatusCode::BAD_REQUEST, why))?;
        let review = Review::new(&fields, &object, &old_object);
        let (verdict, patch) = self
            .judge
            .decide(stage, &review)
            .await
            .map_err(|why| (StatusCode::SERVICE_UNAVAILABLE, why))?;
        for found in &verdict.violations {
            // These would make a series of each name that a user can think of.
            let is_named_by_user = found.rule.starts_with(char::is_uppercase);
            let labels = [
                (
                    "policy",
                    if is_named_by_user {
                        String::new()
                    } else {
                        found.policy.to_string()
                    },
                ),
                ("rule", found.rule.to_string()),
                ("mode", found.mode.as_str().to_owned()),
            ];
            if found.is_change {
                &self.changes
            } else {
                &self.violations
            }
            .get_or_create(&labels)
            .inc();
        }
        if fields["dryRun"] != true && !(verdict.allowed() && patch.is_empty()) {
            log_decision(&review, &verdict, &patch);
        }
        Ok((
            verdict.allowed(),
            wire::encode(&fields["uid"], &verdict, &patch),
        ))
    }
}

/// Names the rules only: their messages may quote the object.
fn log_decision(review: &Review<'_>, verdict: &Verdict, patch: &[Value]) {
    let is_allowed = verdict.allowed();
    let deciding = verdict
        .violations
        .iter()
        .filter(|own| own.mode == Mode::Enforce && own.is_change == is_allowed);
    let mut rules = Vec::from_iter(deciding.map(|own| format!("{} {}", own.policy, own.rule)));
    let injects = |step: &Value| {
        step["value"].get(sidecar::INJECTED).is_some()
            || step["path"].text().ends_with("~1injected")
    };
    rules.extend(patch.iter().any(injects).then(|| "sidecars".to_owned()));
    rules.sort_unstable();
    rules.dedup();
    let name = if review.name.is_empty() {
        review.object["metadata"]["generateName"].text()
    } else {
        review.name
    };
    audit::log(audit::Entry {
        decision: if is_allowed { "Mutated" } else { "Denied" },
        kind: &format!("{:.64}", review.request["kind"]["kind"].text()),
        object: format!("{:.64}/{name:.256}", review.namespace).trim_start_matches('/'),
        user: Some(&format!("{:.256}", review.user())),
        detail: &format!("{} by {:.1024}", review.operation, rules.join(", ")),
    });
}
