//! Applies a JSONPatch as the API server does, which is looser than RFC 6902 about absent keys.

use serde::Deserialize;
use serde_json::Value;
use windlass_api::json::Lenient;

use super::Flaw;

/// The API server takes no larger request. Each `copy` could otherwise double the object.
const MAX_COPIED_BYTES: usize = 3 << 20;

#[derive(PartialEq)]
pub(super) enum Outcome {
    Applied,
    /// The whole patch is then skipped, and that is no error.
    TestFailed,
}

pub(super) fn apply(object: &mut Value, operations: Value) -> Result<Outcome, Flaw> {
    let Value::Array(operations) = operations else {
        return Err(Flaw::new(
            "the expression must give a list of JSONPatch{...}",
        ));
    };

    let mut copied_bytes = 0;
    for mut operation in operations {
        let op = operation["op"].text().to_owned();
        let path = operation["path"].text().to_owned();
        let refusal =
            |why: &str| Flaw::new(format!("the JSONPatch cannot {op:.16} {path:.256}: {why}"));
        let parent = path
            .rsplit_once('/')
            .and_then(|(parent, _)| object.pointer(parent));
        let is_in_map = parent.is_some_and(Value::is_object);

        match op.as_str() {
            "test" if is_in_map || object.pointer(&path).is_some() => {
                if *object.pointer(&path).unwrap_or(&Value::Null) != operation["value"] {
                    return Ok(Outcome::TestFailed);
                }
                continue;
            }
            "replace" if is_in_map => operation["op"] = "add".into(),
            "copy" => {
                let copied = object.pointer(operation["from"].text());
                copied_bytes += copied.map_or(0, |value| value.to_string().len());
                if copied_bytes > MAX_COPIED_BYTES {
                    return Err(refusal("it copies more than 3 MiB"));
                }
            }
            _ => {}
        }

        operation.slot("value");
        let operation = json_patch::PatchOperation::deserialize(operation)
            .map_err(|error| refusal(&format!("{:.200}", error.to_string())))?;
        json_patch::patch_unsafe(object, &[operation]).map_err(|_| {
            refusal("the path leads nowhere; test for it, or add its parent in the same patch")
        })?;
    }
    Ok(Outcome::Applied)
}
