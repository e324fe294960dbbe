//! Keeps the values of a Secret out of what is printed.

use serde_json::Value;
use windlass_admission::patch;
use windlass_api::json::Lenient;

use crate::Admission;

const VALUES: [&str; 2] = ["data", "stringData"];

/// Hides each value that the author did not write, since it may come from the stored Secret.
pub fn hide_changed(admission: &mut Admission) {
    if admission.original["kind"] != "Secret" || admission.patch.is_empty() {
        return;
    }

    for field in VALUES {
        let Some(Value::Object(values)) = admission.mutated.get_mut(field) else {
            continue;
        };
        for (key, value) in values {
            if *value != admission.original[field][key] {
                *value = "(hidden, new)".into();
            }
        }
    }
    admission.patch = patch::diff(&admission.original, &admission.mutated);
}

/// Hides in `shown` each value that the author wrote in `original`.
pub fn hide_written(shown: &mut Value, original: &Value) {
    if original["kind"] != "Secret" {
        return;
    }

    for field in VALUES {
        for (key, written) in original[field].entries() {
            if shown[field][key] == *written {
                shown[field][key] = "(hidden)".into();
            }
        }
    }
}
