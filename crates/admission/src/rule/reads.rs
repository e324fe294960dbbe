//! What a rule's verdict can depend on.

use serde_json::Value;
use windlass_api::json::Lenient;
use windlass_expr::{Environment, Path, Program};

/// Positions in `GLOBALS`.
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
    /// It can tell an update from a creation.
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
        if programs.clone().any(|program| program.is_none()) {
            object.push(Path::new());
        }
        Self {
            object,
            old_object: !reach(OLD_OBJECT).is_empty(),
            namespace: !reach(NAMESPACE_OBJECT).is_empty()
                || reads_request("namespace")
                || reach(OBJECT)
                    .iter()
                    .any(|path| path.iter().eq(["metadata", "namespace"])),
            caller: reads_request("userInfo"),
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

    /// Only a real pod has these.
    pub fn names_what_a_class_gives(&self) -> bool {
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

/// With how far the path leads, since a missing parent is an error where a missing child may not be.
fn at<'a>(object: &'a Value, path: &Path) -> Result<&'a Value, usize> {
    path.iter()
        .enumerate()
        .try_fold(object, |parent, (depth, key)| parent.get(key).ok_or(depth))
}

/// Whether an update does nothing but take finalizers away.
pub(crate) fn only_lets_go(old: &Value, new: &Value) -> bool {
    let keeps = |list: &str| {
        new["metadata"][list]
            .items()
            .iter()
            .all(|item| old["metadata"][list].items().contains(item))
    };
    let has_fewer =
        new["metadata"]["finalizers"].items().len() < old["metadata"]["finalizers"].items().len();
    let is_same_but = |old: &Value, new: &Value, free: &[&str]| {
        old.entries()
            .chain(new.entries())
            .all(|(key, _)| free.contains(&key.as_str()) || old[key] == new[key])
    };

    has_fewer
        && keeps("finalizers")
        && is_same_but(old, new, &["metadata"])
        && is_same_but(
            &old["metadata"],
            &new["metadata"],
            &[&BOOKKEEPING[..], &["finalizers"]].concat(),
        )
}
