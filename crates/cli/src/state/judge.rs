//! One manifest, judged alone against the state.

use std::{collections::HashMap, sync::Arc};

use jiff::Timestamp;
use rayon::prelude::*;
use serde::Serialize;
use serde_json::Value;
use windlass_admission::{Catalog, PolicySet, Preview, Surroundings, Violation};
use windlass_api::{
    decode::FieldError, field, json::Lenient, key::key_of, v1alpha1::Mode, workload::Workload,
};
use windlass_placement::{Explanation, Key, POD_GROUP_LABEL, Pod};

use super::{Namespaces, Replicas, State, form, inventory, reapply};
use crate::{
    files::{Found, Location, Place},
    terminal,
};

/// How many manifests are admitted at once.
const BATCH: usize = 256;

#[derive(Serialize)]
pub struct Outcome {
    pub object: Identity,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<Location>,
    pub admission: Admission,
    pub placement: Option<Explanation>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replicas: Option<Replicas>,
    /// For a PodGroup.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gang: Option<Replicas>,
    /// A workload that is admitted, although its pods would not be.
    #[serde(rename = "podsDenied", skip_serializing_if = "std::ops::Not::not")]
    pub is_barren: bool,
    /// The pods that it adds to a gang.
    #[serde(skip)]
    members: Vec<Arc<Pod>>,
}

#[derive(PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Identity {
    pub api_version: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
}

#[derive(Serialize)]
pub struct Admission {
    pub allowed: bool,
    pub patch: Vec<Value>,
    pub mutated: Value,
    pub warnings: Vec<String>,
    pub violations: Vec<Located>,
    /// What the API server says against an object that our policies admit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refusal: Option<String>,
    /// What `patch` applies to.
    #[serde(skip)]
    pub original: Value,
    /// The warnings that are no violation's.
    #[serde(skip)]
    pub notes: Vec<String>,
}

#[derive(Serialize)]
pub struct Located {
    #[serde(flatten)]
    pub violation: Violation,
    #[serde(flatten)]
    pub location: Option<Location>,
}

impl Admission {
    pub fn warn(&mut self, warning: String) {
        self.warnings.push(warning.clone());
        self.notes.push(warning);
    }
}

impl Identity {
    pub fn of(object: &Value) -> Self {
        let metadata = &object["metadata"];
        Self {
            api_version: object["apiVersion"].text().to_owned(),
            kind: object["kind"].text().to_owned(),
            namespace: metadata["namespace"].text().to_owned(),
            name: metadata["name"]
                .as_str()
                .unwrap_or(metadata["generateName"].text())
                .to_owned(),
        }
    }
}

impl std::fmt::Display for Identity {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{} {}{}{}",
            self.kind,
            self.namespace,
            if self.namespace.is_empty() { "" } else { "/" },
            self.name
        )
    }
}

impl Outcome {
    /// Whether all its pods would run as things are.
    pub fn fits(&self) -> bool {
        let have_room = [&self.replicas, &self.gang]
            .into_iter()
            .flatten()
            .all(|own| own.fit >= own.wanted);
        let wants_none = self.replicas.as_ref().is_some_and(|own| own.wanted == 0);
        !self.is_barren
            && have_room
            && (wants_none || self.placement.as_ref().is_none_or(|own| own.node.is_some()))
    }
}

/// Alone, a member was tried beside copies of itself. Where its real gang fits, that answer counts.
fn seat_members(results: &mut [Outcome]) {
    let gangs = results
        .iter_mut()
        .filter_map(|outcome| outcome.gang.as_mut());
    let seats = HashMap::<_, _>::from_iter(gangs.flat_map(|gang| std::mem::take(&mut gang.seats)));

    for outcome in results {
        let nodes = Vec::from_iter(
            outcome
                .members
                .iter()
                .filter_map(|member| seats.get(&member.key)),
        );
        if let Some((placement, node)) = outcome.placement.as_mut().zip(nodes.first())
            && placement.node.is_none()
        {
            placement.node = Some(node.to_string());
            placement.message = None;
            outcome.replicas = outcome
                .replicas
                .as_ref()
                .map(|replicas| Replicas::counted(replicas.wanted, nodes.len()));
        }
    }
}

/// A field of the mutated pod, as the manifest numbers it: sidecars shift the author's own entries.
fn as_written(path: &str, manifest: &Value, pod: &Value) -> String {
    let prefix = Workload::of(manifest)
        .map(|own| format!("{}.", own.template_path))
        .unwrap_or_default();
    let renumbered = || {
        let list = &path[..path.find('[')?];
        let (index, rest) = field::enter_list(&path[list.len()..])?;
        let name = field::at(pod, list.strip_prefix(&prefix)?)?[index].get("name")?;
        let written = field::at(manifest, list)
            .and_then(|own| own.items().iter().position(|item| item["name"] == *name));
        Some(written.map_or_else(
            || list.to_owned(),
            |index| format!("{list}[{index}].{rest}"),
        ))
    };
    renumbered().unwrap_or_else(|| path.to_owned())
}

/// A manifest on its way through the engines.
struct Case {
    place: Place,
    manifest: Value,
    /// What it would update.
    stored: Option<Value>,
    object: Identity,
    resource: String,
    had_namespace: bool,
    is_exempt: bool,
}

impl Case {
    fn admit(
        self,
        policies: &PolicySet,
        namespaces: &Namespaces,
        caller: Option<&Value>,
    ) -> anyhow::Result<(Self, Preview)> {
        let Identity {
            namespace, name, ..
        } = &self.object;
        let mut notes =
            form::check_fields(&self.manifest).map_err(|error| self.place.fault(&error))?;
        let home = if namespace.is_empty() {
            name
        } else {
            namespace
        };
        notes.extend(
            self.is_exempt
                .then(|| format!("the namespace {home:?} is exempt from admission")),
        );
        let none = self.is_exempt.then(PolicySet::default);
        let owner = self
            .stored
            .as_ref()
            .filter(|stored| Workload::of(stored).is_some());
        let around = Surroundings {
            caller,
            owner,
            ..namespaces.surroundings(namespace)
        };
        let policies = none.as_ref().unwrap_or(policies);
        let mut preview = policies.preview(&self.manifest, &self.resource, &around);

        if let Some(stored) = &self.stored {
            let update =
                reapply::applied(stored, &self.place.restore_nulls(&self.manifest)).map(|object| {
                    policies.preview_update(
                        &object,
                        &reapply::as_sent(stored.clone()),
                        &self.resource,
                        &around,
                    )
                });
            let of_pods = std::mem::replace(&mut preview.verdict, update.unwrap_or_default());
            // What its next pods would meet is still worth knowing.
            if Workload::of(&self.manifest).is_some() && preview.verdict.violations.is_empty() {
                let warn = |violation| Violation {
                    mode: Mode::Warn,
                    ..violation
                };
                let violations = of_pods.violations.into_iter();
                preview
                    .verdict
                    .violations
                    .extend(violations.map(|violation| {
                        if violation.denies() {
                            warn(violation)
                        } else {
                            violation
                        }
                    }));
            }
            notes.push("it exists, and is judged as an update".to_owned());
        }
        preview.verdict.notes.extend(notes);
        Ok((self, preview))
    }
}

impl State {
    /// Whether a manifest changes what becomes of the others. Pods and workloads are each judged alone.
    pub fn is_joined_by(manifest: &Value) -> bool {
        inventory::is_read(manifest)
            && manifest["kind"] != "Pod"
            && Workload::of(manifest).is_none()
    }

    /// Namespaces, classes, claims and policies among the manifests take effect, as they would when applied.
    fn join(&mut self, manifests: &[Found]) -> anyhow::Result<()> {
        let mut joining = Vec::from_iter(
            manifests
                .iter()
                .filter(|found| Self::is_joined_by(&found.object)),
        );
        joining.sort_by_key(|found| found.object["kind"] == "PersistentVolumeClaim");

        for Found { place, object } in joining {
            form::check(object).map_err(|error| place.fault(&error))?;
            let mut object = object.clone();
            let name = object["metadata"]["name"].text();
            match object["kind"].text() {
                // An apply keeps the labels that others have set.
                "Namespace" if let Some(stored) = self.namespaces.objects.get(name) => {
                    object = reapply::applied(stored, &object).unwrap_or_else(|| stored.clone());
                }
                // Only its kubelet says how much room a node has.
                "Node" => continue,
                // It keeps its volume.
                "PersistentVolumeClaim" if self.has_claim(&object) => continue,
                // The API server would refuse a broken one, and the stored one would stay.
                kind if inventory::is_policy(&object)
                    && Catalog::default().apply(kind, object.clone()).is_some() =>
                {
                    continue;
                }
                _ => {}
            }
            self.add(object).map_err(|error| place.fault(&error))?;
        }
        self.policies = Arc::new(self.catalog.set());
        Ok(())
    }

    /// Room that is held for a gang is not there for the manifests, unless they are that gang.
    fn hold_room(&mut self, manifests: &[Found]) -> Option<Key> {
        let gang_of = |Found { object, .. }: &Found| {
            let pod = Workload::of(object).map_or(object, |kind| kind.template(object));
            let name = pod["metadata"]["labels"][POD_GROUP_LABEL].as_str()?;
            let namespace = object["metadata"]["namespace"]
                .as_str()
                .unwrap_or(&self.namespace);
            Some(format!("{namespace}/{name}"))
        };
        let gangs = Vec::from_iter(manifests.iter().filter_map(gang_of));
        self.scheduler
            .hold_room(Timestamp::now().as_second(), &gangs)
    }

    fn has_claim(&self, object: &Value) -> bool {
        let mut object = object.clone();
        self.kinds.locate(&mut object, &self.namespace);
        self.claims.contains(&key_of(&object))
    }

    pub fn judge(&mut self, manifests: Vec<Found>) -> anyhow::Result<Vec<Outcome>> {
        self.join(&manifests)?;
        let holder = self.hold_room(&manifests);
        let caller = self.caller.clone();
        let (mut results, progress) = (
            Vec::with_capacity(manifests.len()),
            terminal::progress().with_message("judging"),
        );
        let (mut left, mut admitted) = (manifests.into_iter(), Vec::new());
        // Admission changes nothing in the state, so it runs on every core, a batch ahead of placement.
        while left.len() > 0 || !admitted.is_empty() {
            let cases = Result::<Vec<_>, _>::from_iter(
                left.by_ref().take(BATCH).map(|own| self.open(own)),
            )?;
            let (policies, namespaces) = (Arc::clone(&self.policies), Arc::clone(&self.namespaces));
            let ready: Vec<anyhow::Result<(Case, Preview)>> = std::mem::take(&mut admitted);
            rayon::in_place_scope(|scope| {
                scope.spawn(|_| {
                    admitted.par_extend(
                        cases
                            .into_par_iter()
                            .map(|own| own.admit(&policies, &namespaces, caller.as_ref())),
                    );
                });
                for own in ready {
                    let (case, preview) = own?;
                    let place = case.place.clone();
                    results.push(
                        self.place(case, preview)
                            .map_err(|error| place.fault(&error))?,
                    );
                }
                anyhow::Ok(())
            })?;
            progress.set_position(results.len() as u64);
        }
        let mut gangs: HashMap<_, Vec<_>> = HashMap::new();
        results
            .iter()
            .flat_map(|own| &own.members)
            .for_each(|pod| gangs.entry(pod.group()).or_default().push(pod.clone()));
        for group in results
            .iter_mut()
            .filter(|own| own.object.kind == "PodGroup")
        {
            let key = format!("{}/{}", group.object.namespace, group.object.name).into();
            group.gang = gangs
                .get(&Some(key))
                .and_then(|members| self.fit_gang(members));
        }
        seat_members(&mut results);
        if let Some(holder) = holder {
            for outcome in results
                .iter_mut()
                .filter(|outcome| outcome.placement.is_some() && !outcome.fits())
            {
                outcome.admission.warn(format!(
                    "some room is held for the PodGroup {holder}, and counts as taken"
                ));
            }
        }
        Ok(results)
    }

    fn open(
        &mut self,
        Found {
            place,
            object: mut manifest,
        }: Found,
    ) -> anyhow::Result<Case> {
        form::check(&manifest).map_err(|error| place.fault(&error))?;
        let had_namespace = manifest["metadata"].get("namespace").is_some();
        let resource = self.kinds.locate(&mut manifest, &self.namespace);
        self.mention(manifest["metadata"]["namespace"].text())?;
        let (object, is_exempt) = (
            Identity::of(&manifest),
            self.is_exempt(&manifest, &resource),
        );
        Ok(Case {
            place,
            manifest,
            stored: self.stored.get(&object).cloned(),
            object,
            resource,
            had_namespace,
            is_exempt,
        })
    }

    fn place(&mut self, case: Case, mut preview: Preview) -> Result<Outcome, FieldError> {
        let (
            Case {
                place,
                manifest,
                object,
                had_namespace,
                stored,
                ..
            },
            mut notes,
        ) = (case, Vec::new());
        let (allowed, workload) = (preview.verdict.allowed(), Workload::of(&manifest));
        let (mut placement, mut replicas, mut members) = (None, None, Vec::new());
        let is_barren = workload.is_some() && preview.pod.is_none();
        if let Some(mut pod) = preview.pod {
            notes.extend(self.classes.apply(pod.slot("spec")));
            let fit = self.fit(&manifest, pod);
            let fit = fit.map_err(|error| {
                workload.map_or(error.clone(), |kind| error.under(kind.template_path))
            })?;
            if allowed && !fit.explanation.nodes.is_empty() {
                notes.extend(fit.explanation.warnings.iter().cloned());
                // The pods of one that exists are in the quota already.
                notes.extend(
                    fit.quota
                        .filter(|_| stored.is_none())
                        .map(|blocker| blocker.message),
                );
                (placement, replicas, members) = (Some(fit.explanation), fit.replicas, fit.members);
            }
        }
        preview.verdict.notes.extend(notes);
        let warnings = preview.verdict.warnings();
        let is_made = |own: &Violation| own.is_change && own.mode == Mode::Enforce;
        let violations = preview
            .verdict
            .violations
            .into_iter()
            .filter(|own| !is_made(own));
        let locate = |violation: Violation| Located {
            location: place.locate(&as_written(&violation.field, &manifest, &preview.mutated)),
            violation,
        };
        let violations = violations.map(locate).collect();
        let mut original = workload
            .map(|kind| kind.pod(&manifest, &object.namespace))
            .unwrap_or(manifest);
        if !had_namespace && workload.is_none() {
            [&mut original, &mut preview.mutated]
                .into_iter()
                .for_each(|own| own["metadata"].unset("namespace"));
        }
        let (patch, mutated, notes) = (preview.patch, preview.mutated, preview.verdict.notes);
        let admission = Admission {
            allowed,
            patch,
            mutated,
            warnings,
            violations,
            refusal: None,
            original,
            notes,
        };
        Ok(Outcome {
            object,
            source: place.locate(""),
            admission,
            placement,
            replicas,
            gang: None,
            is_barren,
            members,
        })
    }
}
