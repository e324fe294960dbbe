//! The AdmissionReview protocol.

use std::{sync::Arc, time::Instant};

use axum::{
    Router,
    body::Body,
    extract::{Request, State},
    response::{IntoResponse, Response},
    routing::post,
};
use base64::{Engine, engine::general_purpose::STANDARD};
use http::{StatusCode, header::CONTENT_TYPE};
use hyper::body::Body as _;
use serde::Deserialize;
use serde_json::{Value, json};
use windlass_admission::{Entry, Review, Verdict};
use windlass_api::json::Lenient;
use windlass_service::metrics::{Counter, Durations, Labelled, Metrics};

use crate::judge::{Judge, Stage};

const VERSION: &str = "admission.k8s.io/v1";
/// An object and its old self, each at the API server's limit of 3 MiB, and room to spare.
const MAX_REVIEW_BYTES: usize = 8 << 20;
const BODY_LIMIT: std::time::Duration = std::time::Duration::from_secs(30);

pub const PATHS: [(&str, Stage); 4] = [
    ("/mutate", Stage::Mutate),
    ("/validate", Stage::Validate(None)),
    ("/validate/enforce", Stage::Validate(Some(Entry::Enforce))),
    ("/validate/advise", Stage::Validate(Some(Entry::Advise))),
];

struct Shared {
    judge: Arc<Judge>,
    reviews: Labelled<2, Counter>,
    durations: Durations<1>,
    violations: Labelled<3, Counter, String>,
    changes: Labelled<3, Counter, String>,
}

type Refusal = (StatusCode, String);

pub fn router(judge: Arc<Judge>, metrics: &Metrics) -> Router {
    let shared = Arc::new(Shared {
        judge,
        reviews: metrics.add("windlass_admission_reviews", "Reviews, by path and outcome"),
        durations: metrics.durations("windlass_admission_duration_seconds", "Time to answer a review"),
        violations: metrics
            .add("windlass_admission_violations", "Violations found, by policy, rule and mode"),
        changes: metrics.add("windlass_admission_changes", "Changes made, or that Enforce would make"),
    });
    let route = |router: Router<_>, (path, stage)| {
        router.route(
            path,
            post(move |State(shared): State<Arc<Shared>>, request: Request| async move {
                shared.handle(path, stage, request).await
            }),
        )
    };
    PATHS.into_iter().fold(Router::new(), route).with_state(shared)
}

impl Shared {
    async fn handle(&self, path: &'static str, stage: Stage, request: Request) -> Response {
        let started = Instant::now();
        let (outcome, response) = match self.review(stage, request).await {
            Ok((allowed, body)) => (
                if allowed { "allowed" } else { "denied" },
                ([(CONTENT_TYPE, "application/json")], body).into_response(),
            ),
            Err((status, message)) => {
                tracing::warn!(
                    path,
                    status = status.as_u16(),
                    problem = message,
                    "a review was not answered"
                );
                (
                    if status.is_client_error() { "malformed" } else { "failed" },
                    (status, message).into_response(),
                )
            }
        };
        self.reviews.get_or_create(&[("path", path), ("outcome", outcome)]).inc();
        self.durations.get_or_create(&[("path", path)]).observe(started.elapsed().as_secs_f64());
        response
    }

    async fn review(&self, stage: Stage, request: Request) -> Result<(bool, Vec<u8>), Refusal> {
        let kind =
            request.headers().get(CONTENT_TYPE).map_or(&b"application/json"[..], |kind| kind.as_bytes());
        if !kind.starts_with(b"application/json") {
            return Err((
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                "send Content-Type: application/json".to_owned(),
            ));
        }
        let [fields, object, old_object] = decode(&read(request.into_body()).await?)?;
        let review = Review::new(&fields, &object, &old_object);
        let (verdict, patch) =
            self.judge.decide(stage, &review).await.map_err(|why| (StatusCode::SERVICE_UNAVAILABLE, why))?;
        for found in &verdict.violations {
            let labels = [
                ("policy", found.policy.to_string()),
                ("rule", found.rule.to_string()),
                ("mode", found.mode.as_str().to_owned()),
            ];
            if found.is_change { &self.changes } else { &self.violations }.get_or_create(&labels).inc();
        }
        let answer = json!({"apiVersion": VERSION, "kind": "AdmissionReview", "response": response(&fields["uid"], &verdict, &patch)});
        Ok((verdict.allowed(), serde_json::to_vec(&answer).unwrap_or_default()))
    }
}

async fn read(body: Body) -> Result<bytes::Bytes, Refusal> {
    let too_large =
        || (StatusCode::PAYLOAD_TOO_LARGE, format!("a review may hold at most {MAX_REVIEW_BYTES} bytes"));
    if body.size_hint().lower() > MAX_REVIEW_BYTES as u64 {
        return Err(too_large());
    }
    let whole = tokio::time::timeout(BODY_LIMIT, axum::body::to_bytes(body, MAX_REVIEW_BYTES)).await;
    whole
        .map_err(|_| (StatusCode::REQUEST_TIMEOUT, "the review did not arrive in time".to_owned()))?
        .map_err(|_| too_large())
}

/// The request's own fields, its object and its old object.
fn decode(body: &[u8]) -> Result<[Value; 3], Refusal> {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Envelope {
        api_version: String,
        kind: String,
        request: serde_json::Map<String, Value>,
    }
    let bad = |message| (StatusCode::BAD_REQUEST, message);
    let Envelope { api_version, kind, mut request } = serde_json::from_slice(body)
        .map_err(|error| bad(format!("this is no AdmissionReview: {error:.200}")))?;
    if api_version != VERSION || kind != "AdmissionReview" {
        return Err(bad(format!(
            "expected an AdmissionReview of {VERSION}, not {:?} of {:?}",
            format!("{kind:.64}"),
            format!("{api_version:.64}")
        )));
    }
    let [object, old_object] = ["object", "oldObject"].map(|key| request.remove(key).unwrap_or_default());
    let fields = Value::Object(request);
    let writes = ["CREATE", "UPDATE"].contains(&fields["operation"].text());
    let required = [
        ("uid", !fields["uid"].text().is_empty()),
        ("operation", writes || ["DELETE", "CONNECT"].contains(&fields["operation"].text())),
        ("resource.resource", !fields["resource"]["resource"].text().is_empty()),
        ("object", object.is_object() || !writes),
    ];
    match required.into_iter().find(|(_, valid)| !valid) {
        Some((field, _)) => Err(bad(format!("request.{field} is missing or invalid"))),
        None => Ok([fields, object, old_object]),
    }
}

fn response(uid: &Value, verdict: &Verdict, patch: &[Value]) -> Value {
    let mut response = json!({"uid": uid, "allowed": verdict.allowed()});
    if let Some((reason, message)) = verdict.denial() {
        response["status"] =
            json!({"status": "Failure", "code": reason.code(), "reason": reason, "message": message});
    }
    if !patch.is_empty() {
        response["patchType"] = "JSONPatch".into();
        response["patch"] = STANDARD.encode(serde_json::to_vec(patch).unwrap_or_default()).into();
    }
    let (warnings, annotations) = (verdict.warnings(), verdict.audit_annotations());
    if !warnings.is_empty() {
        response["warnings"] = json!(warnings);
    }
    if !annotations.is_empty() {
        response["auditAnnotations"] = json!(annotations);
    }
    response
}
