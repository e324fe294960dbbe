//! The AdmissionReview protocol.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::Deserialize;
use serde_json::{Value, json};
use windlass_api::{FIELD_MANAGER, GROUP, field_path::FieldPath, json::Lenient};

use crate::{Cause, Review, Verdict, remark::Origin};

const VERSION: &str = "admission.k8s.io/v1";

/// This warning tells our controller that a workload is admitted, and its pods will not be. Only
/// a dry run under our own field manager gets it, since it is a code and not a sentence.
pub const PODS_DENIED_WARNING: &str = "windlass.dev/reason=PodsDenied";

/// An AdmissionRequest, decoded.
pub struct Request {
    /// The request's fields other than its two objects.
    pub fields: Value,
    pub object: Value,
    pub old_object: Value,
}

impl Request {
    pub fn review(&self) -> Review<'_> {
        Review::new(&self.fields, &self.object, &self.old_object)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Malformed {
    #[error("this is no AdmissionReview: {:.200}", .0.to_string())]
    Json(#[from] serde_json::Error),
    #[error("expected an AdmissionReview of {VERSION}, not {kind:?} of {api_version:?}")]
    OtherKind { kind: String, api_version: String },
    #[error("request.{0} is missing or invalid")]
    Field(&'static str),
}

pub fn decode(body: &[u8]) -> Result<Request, Malformed> {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Envelope {
        api_version: String,
        kind: String,
        request: serde_json::Map<String, Value>,
    }

    let Envelope {
        api_version,
        kind,
        mut request,
    } = serde_json::from_slice(body)?;
    if api_version != VERSION || kind != "AdmissionReview" {
        return Err(Malformed::OtherKind {
            kind: format!("{kind:.64}"),
            api_version: format!("{api_version:.64}"),
        });
    }

    let [object, old_object] =
        ["object", "oldObject"].map(|key| request.remove(key).unwrap_or_default());
    let fields = Value::Object(request);

    let writes = ["CREATE", "UPDATE"].contains(&fields["operation"].text());
    let required = [
        ("uid", !fields["uid"].text().is_empty()),
        (
            "operation",
            writes || ["DELETE", "CONNECT"].contains(&fields["operation"].text()),
        ),
        (
            "resource.resource",
            !fields["resource"]["resource"].text().is_empty(),
        ),
        ("object", object.is_object() || !writes),
    ];
    match required.into_iter().find(|(_, valid)| !valid) {
        Some((field, _)) => Err(Malformed::Field(field)),
        None => Ok(Request {
            fields,
            object,
            old_object,
        }),
    }
}

/// About how many bytes a review takes once it is decoded, the body included. That can be fifty
/// times its length.
pub fn weight(body: &[u8]) -> usize {
    const MAP: usize = 700;
    const ITEM: usize = 64;

    let mut weight = body.len() * 2;
    let mut bytes = body.iter();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => skip_string(&mut bytes),
            b'{' if bytes.as_slice().first() != Some(&b'}') => weight += MAP,
            b',' | b'[' => weight += ITEM,
            _ => {}
        }
    }
    weight
}

/// Moves past the quote that closes a JSON string.
fn skip_string(bytes: &mut std::slice::Iter<'_, u8>) {
    while let Some(b'\\') = bytes.find(|byte| matches!(byte, b'"' | b'\\')) {
        bytes.next();
    }
}

/// A denial for a Rollout or an Autoscaler that cannot be decoded. They are judged by an entry
/// that fails open, so an error would let their authors choose not to be judged.
pub fn deny_unread(body: &[u8], why: &str) -> Option<Vec<u8>> {
    #[derive(Deserialize)]
    struct Envelope {
        request: Head,
    }
    #[derive(Deserialize)]
    struct Head {
        uid: String,
        operation: String,
        namespace: String,
        resource: Resource,
    }
    #[derive(Deserialize)]
    struct Resource {
        group: String,
    }

    let head = serde_json::from_slice::<Envelope>(body).ok()?.request;
    if head.resource.group != GROUP || head.operation == "DELETE" || head.namespace.is_empty() {
        return None;
    }

    let message = format!("the object cannot be judged: {why}");
    let violation = Origin::enforcing(&"windlass".into()).violation(
        Cause::Unreadable,
        "limits",
        FieldPath::default(),
        message,
    );
    let verdict = Verdict {
        violations: vec![violation],
        ..Verdict::default()
    };
    Some(encode(&json!({"uid": head.uid}), &verdict, &[]))
}

/// Answers the request that has these `fields`.
pub fn encode(fields: &Value, verdict: &Verdict, patch: &[Value]) -> Vec<u8> {
    let mut response = json!({"uid": fields["uid"], "allowed": verdict.allowed()});
    if let Some((reason, message)) = verdict.denial() {
        response["status"] = json!({
            "status": "Failure",
            "code": reason.code(),
            "reason": reason,
            "message": message,
        });
    }

    if !patch.is_empty() {
        response["patchType"] = "JSONPatch".into();
        response["patch"] = STANDARD
            .encode(serde_json::to_vec(patch).unwrap_or_default())
            .into();
    }

    let mut warnings = verdict.warnings();
    let is_our_rehearsal =
        fields["dryRun"] == true && fields["options"]["fieldManager"] == FIELD_MANAGER;
    if is_our_rehearsal && verdict.denies_pods() {
        // The API server drops the last warnings of a long list.
        warnings.insert(0, PODS_DENIED_WARNING.to_owned());
    }
    if !warnings.is_empty() {
        response["warnings"] = json!(warnings);
    }

    let annotations = verdict.audit_annotations();
    if !annotations.is_empty() {
        response["auditAnnotations"] = json!(annotations);
    }

    let mut answer = json!({"apiVersion": VERSION, "kind": "AdmissionReview"});
    answer["response"] = response;
    serde_json::to_vec(&answer).unwrap_or_default()
}
