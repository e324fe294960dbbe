//! Which objects a template must write or remove. Pure.

use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
};

use serde_json::Value;
use windlass_api::{
    decode::{FieldError, typed},
    json::Lenient,
    v1alpha1::{NamespaceCopy, NamespaceTemplateSpec},
};

use super::{
    known::Known,
    object::{Address, Wanted, position_of},
    params::Params,
    resource::Resource,
};

/// Write `wanted` at the address; without it, remove what is there.
pub struct Step {
    pub address: Address,
    pub wanted: Option<Arc<Wanted>>,
}

#[derive(Default)]
pub struct Plan {
    /// How many namespaces the template matches.
    pub namespaces: usize,
    pub steps: Vec<Step>,
    /// Why some objects cannot be made. What is in their place is neither changed nor removed.
    pub obstacles: Vec<String>,
}

/// One of a template's `copies`.
struct Copied<'a> {
    kind: usize,
    name: &'a str,
    /// This is `None` if the original is not to be had.
    wanted: Option<Arc<Wanted>>,
}

struct Planner<'a> {
    known: &'a Known,
    /// The template's objects for which no namespace has had a use so far.
    surplus: BTreeSet<&'a Address>,
    plan: Plan,
}

/// The error is a fault in the template's spec, which then changes nothing.
pub fn plan(
    template: &Value,
    known: &Known,
    is_exempt: impl Fn(&str) -> bool,
) -> Result<Plan, FieldError> {
    let owner = &template["metadata"];
    let spec: NamespaceTemplateSpec = typed(&template["spec"])?;
    let params = Params::compile(spec.params)?;

    let mut resources = Vec::new();
    for (index, written) in spec.resources.iter().enumerate() {
        let resource = Resource::compile(written, &params, owner);
        resources.push(resource.map_err(|error| error.under(&format!("resources[{index}]")))?);
    }
    // A Role must be there before its binding.
    resources.sort_by_key(|resource| !resource.is_role());

    let mut planner = Planner {
        known,
        surplus: known.made_by(owner["uid"].text()),
        plan: Plan::default(),
    };
    let copies = planner.find_originals(&spec.copies, owner);

    let matching = &spec.r#match;
    for (name, namespace) in &known.namespaces {
        let labels = &namespace["labels"];
        if !is_exempt(name)
            && matching.covers_namespace(name, labels)
            && matching.object_selector.matches(labels)
        {
            planner.add_namespace(namespace, &resources, &copies);
        }
    }
    Ok(planner.finish())
}

impl Planner<'_> {
    fn find_originals<'c>(
        &mut self,
        copies: &'c [NamespaceCopy],
        owner: &Value,
    ) -> Vec<Copied<'c>> {
        let mut found = Vec::new();
        for copy in copies {
            let kind = copy.kind.as_str();
            let name = &copy.name;
            let wanted = match self.known.originals.copy(copy) {
                Ok(object) => Some(Arc::new(Wanted::new(object.clone(), owner))),
                Err(error) => {
                    self.plan.obstacles.push(format!("{kind} {name}: {error}"));
                    None
                }
            };
            found.extend(position_of(kind).map(|kind| Copied { kind, name, wanted }));
        }
        found
    }

    fn add_namespace(
        &mut self,
        namespace: &Value,
        resources: &[Resource<'_>],
        copies: &[Copied<'_>],
    ) {
        self.plan.namespaces += 1;

        let mut objects = Vec::new();
        for resource in resources {
            let address = resource.address(namespace);
            match resource.render(namespace) {
                Ok(wanted) => objects.push((address, Some(wanted))),
                Err(error) => {
                    self.plan.obstacles.push(format!("{address}: {error}"));
                    objects.push((address, None));
                }
            }
        }
        for copy in copies {
            let address = Address {
                namespace: namespace["name"].text().to_owned(),
                kind: copy.kind,
                name: copy.name.to_owned(),
            };
            objects.push((address, copy.wanted.clone()));
        }

        let mut taken = HashSet::new();
        for (address, wanted) in &objects {
            if !taken.insert(address) {
                let obstacle = format!("{address}: the template has it twice; rename one of them");
                self.plan.obstacles.push(obstacle);
                continue;
            }

            let is_ours = self.surplus.remove(address);
            if let Some(wanted) = wanted
                && !(is_ours && self.known.is_up_to_date(address, wanted))
            {
                self.plan.steps.push(Step {
                    address: address.clone(),
                    wanted: Some(Arc::clone(wanted)),
                });
            }
        }
    }

    fn finish(mut self) -> Plan {
        // A namespace that is being deleted keeps its policies and quotas until its pods have gone.
        for address in self.surplus {
            if self
                .known
                .namespaces
                .contains_key(address.namespace.as_str())
            {
                self.plan.steps.push(Step {
                    address: address.clone(),
                    wanted: None,
                });
            }
        }
        self.plan
    }
}
