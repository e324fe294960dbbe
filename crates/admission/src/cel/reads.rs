//! What the outcome of a rule or a mutation can depend on.

use serde_json::Value;
use windlass_api::json::Lenient;
use windlass_expr::{Environment, Path, Program};

// These are positions in `GLOBALS`.
const OBJECT: usize = 0;
const OLD_OBJECT: usize = 1;
const REQUEST: usize = 2;
const NAMESPACE_OBJECT: usize = 3;

/// What the API server changes with every write.
const BOOKKEEPING: [&str; 3] = ["resourceVersion", "managedFields", "generation"];

/// What a pod's spec gets from its PriorityClass, RuntimeClass or ServiceAccount.
const FROM_OTHER_OBJECTS: [&str; 4] = [
    "priority",
    "preemptionPolicy",
    "overhead",
    "imagePullSecrets",
];

#[derive(Debug)]
pub(crate) struct Reads {
    object: Vec<Path>,
    pub old_object: bool,
    pub namespace: bool,
    /// Neither an audit nor a workload's admission can know who would ask.
    pub caller: bool,
    /// Whether the rule can tell an update from a creation.
    pub operation: bool,
}

impl Reads {
    /// A program that did not compile is taken to read the whole object.
    pub fn of<'a>(
        environment: &Environment,
        programs: impl Iterator<Item = Option<&'a Program>> + Clone,
    ) -> Self {
        let reach = |global: usize| {
            let mut paths = environment.reach(global);
            paths.extend(
                programs
                    .clone()
                    .flatten()
                    .flat_map(|program| program.reach(global)),
            );
            paths
        };
        let request = reach(REQUEST);
        let reads_request = |field: &str| {
            request
                .iter()
                .any(|path| path.first().is_none_or(|first| first == field))
        };

        let mut object = reach(OBJECT);
        let reads_object_namespace = object
            .iter()
            .any(|path| path.iter().eq(["metadata", "namespace"]));
        if programs.clone().any(|program| program.is_none()) {
            object.push(Path::new());
        }

        Self {
            object,
            old_object: !reach(OLD_OBJECT).is_empty(),
            namespace: !reach(NAMESPACE_OBJECT).is_empty()
                || reads_request("namespace")
                || reads_object_namespace,
            caller: reads_request("userInfo") || programs.flatten().any(Program::reads_authorizer),
            operation: ["operation", "options", "subResource", "requestSubResource"]
                .into_iter()
                .any(reads_request),
        }
    }

    pub fn sees_change(&self, old: &Value, new: &Value) -> bool {
        self.object
            .iter()
            .any(|path| at(old, path) != at(new, path))
    }

    /// Whether the rule reads a field that a real pod has, and a workload's template lacks.
    pub fn names_fields_from_other_objects(&self) -> bool {
        let is_given = |path: &Path| {
            FROM_OTHER_OBJECTS
                .iter()
                .any(|field| path.iter().take(2).eq(["spec", field]))
        };
        self.object.iter().any(is_given)
    }

    pub fn names_finalizers(&self) -> bool {
        self.object
            .iter()
            .any(|path| path.iter().take(2).eq(["metadata", "finalizers"]))
    }
}

/// The value at `path`, or the depth at which the path ends. The depth matters, since to a rule a
/// missing parent is an error where a missing child may not be.
fn at<'a>(object: &'a Value, path: &Path) -> Result<&'a Value, usize> {
    path.iter()
        .enumerate()
        .try_fold(object, |parent, (depth, key)| parent.get(key).ok_or(depth))
}

/// Whether an update does nothing but take finalizers away.
pub(crate) fn only_removes_finalizers(old: &Value, new: &Value) -> bool {
    let before = old["metadata"]["finalizers"].items();
    let after = new["metadata"]["finalizers"].items();
    if after.len() >= before.len() || !after.iter().all(|name| before.contains(name)) {
        return false;
    }

    let may_differ = |key: &str| key == "finalizers" || BOOKKEEPING.contains(&key);
    is_same_except(old, new, |key| key == "metadata")
        && is_same_except(&old["metadata"], &new["metadata"], may_differ)
}

fn is_same_except(old: &Value, new: &Value, may_differ: impl Fn(&str) -> bool) -> bool {
    old.entries()
        .chain(new.entries())
        .all(|(key, _)| may_differ(key) || old[key] == new[key])
}
