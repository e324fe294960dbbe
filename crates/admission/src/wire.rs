//! The AdmissionReview protocol.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::Deserialize;
use serde_json::{Value, json};
use windlass_api::{GROUP, json::Lenient};

use crate::{Verdict, Violation};

const VERSION: &str = "admission.k8s.io/v1";

/// The request's own fields, its object and its old object.
pub fn decode(body: &[u8]) -> Result<[Value; 3], String> {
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
    } = serde_json::from_slice(body)
        .map_err(|error| format!("this is no AdmissionReview: {:.200}", error.to_string()))?;
    if api_version != VERSION || kind != "AdmissionReview" {
        return Err(format!(
            "expected an AdmissionReview of {VERSION}, not {:?} of {:?}",
            format!("{kind:.64}"),
            format!("{api_version:.64}")
        ));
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
        Some((field, _)) => Err(format!("request.{field} is missing or invalid")),
        None => Ok([fields, object, old_object]),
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
    let verdict = Verdict {
        violations: vec![Violation::new(&"windlass".into(), "limits", "", message)],
        ..Verdict::default()
    };
    Some(encode(&head.uid.into(), &verdict, &[]))
}

pub fn encode(uid: &Value, verdict: &Verdict, patch: &[Value]) -> Vec<u8> {
    let mut response = json!({"uid": uid, "allowed": verdict.allowed()});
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

    let warnings = verdict.warnings();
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
