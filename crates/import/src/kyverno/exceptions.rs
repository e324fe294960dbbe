//! PolicyExceptions. One that only names namespaces and objects becomes an AdmissionException. Any
//! other becomes a match condition of the rules that it is for, which keeps all of its meaning.

use std::{
    cell::RefCell,
    collections::{BTreeSet, HashMap},
    sync::LazyLock,
};

use regex::Regex;
use serde_json::{Value, json};
use windlass_api::{
    decode::{FieldError, typed},
    json::Lenient,
    matching::{Match, glob},
};

use super::{
    conditions, namespaces,
    rule::Rule,
    selection::{Filters, shape_of},
    values::Scope,
};
use crate::{
    cel,
    constraints::{add_condition, source},
    inputs::{Inputs, name_of, namespace_of},
    node::{Node, Result},
    output::{Output, cluster_object, derived_name, put},
};

/// Its groups are the field and the value.
static PLAIN_CONDITION: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r#"^\s*(?:object\.metadata|request)\.(name|namespace)\s*==\s*['"]([a-z0-9.-]+)['"]\s*$"#,
    )
    .expect("the pattern is constant")
});

pub(crate) struct Exceptions<'a> {
    inputs: &'a Inputs<'a>,
    /// The positions of the exceptions, by the key of each policy that they name.
    by_policy: HashMap<String, Vec<usize>>,
    /// What the policies that have been converted made of each exception.
    applied: RefCell<HashMap<usize, Applied>>,
}

#[derive(Default)]
struct Applied {
    policies: BTreeSet<String>,
    /// The specs of AdmissionExceptions.
    specs: Vec<Value>,
    output: Output,
    refusal: Option<FieldError>,
}

/// A rule or a requirement that has been converted.
pub(super) struct Waivable<'w, 'n> {
    /// It is `None` for the one rule of a policy in CEL.
    pub rule: Option<&'w Rule<'n>>,
    pub policy: &'w str,
    pub address: &'w str,
    /// It is `None` for a requirement, which has no match conditions.
    pub spec: Option<&'w mut Value>,
}

/// The exceptions to one policy, which count only if the whole policy converts.
pub(super) struct Waivers<'a> {
    inputs: &'a Inputs<'a>,
    key: String,
    applied: Vec<(usize, Applied)>,
}

/// The policies that an exception names. The key of a classic one is what the exception calls it.
fn keys_in(exception: &Value) -> BTreeSet<String> {
    let spec = &exception["spec"];
    let classic = spec["exceptions"]
        .items()
        .iter()
        .map(|entry| entry["policyName"].text().to_owned());
    let in_cel = spec["policyRefs"]
        .items()
        .iter()
        .map(|named| format!("{} {}", named["kind"].text(), named["name"].text()));
    classic.chain(in_cel).collect()
}

impl<'a> Exceptions<'a> {
    pub fn new(inputs: &'a Inputs<'a>) -> Self {
        let mut by_policy = HashMap::<_, Vec<_>>::new();
        for group in ["kyverno.io", "policies.kyverno.io"] {
            for (position, exception) in inputs.of_kind(group, "PolicyException") {
                for key in keys_in(exception) {
                    by_policy.entry(key).or_default().push(position);
                }
            }
        }
        Self {
            inputs,
            by_policy,
            applied: RefCell::default(),
        }
    }

    pub(super) fn for_policy(&self, policy: &Node<'_>) -> Waivers<'a> {
        let name = name_of(policy.value);
        let key = match policy.value["kind"].text() {
            "ClusterPolicy" => name.to_owned(),
            "Policy" => format!("{}/{name}", namespace_of(policy.value)),
            kind => format!("{kind} {name}"),
        };

        let positions = self.by_policy.get(&key).into_iter().flatten();
        Waivers {
            inputs: self.inputs,
            applied: positions
                .map(|position| (*position, Applied::default()))
                .collect(),
            key,
        }
    }

    pub(super) fn commit(&self, waivers: Waivers<'_>) {
        let mut all = self.applied.borrow_mut();
        for (position, applied) in waivers.applied {
            let total = all.entry(position).or_default();
            total.policies.insert(waivers.key.clone());
            total.specs.extend(applied.specs);
            total.output.notes.extend(applied.output.notes);
            total.refusal = total.refusal.take().or(applied.refusal);
        }
    }

    pub fn outcome(&self, position: usize) -> Result<Output> {
        let exception = &self.inputs.all[position].object;
        let Applied {
            policies,
            specs,
            mut output,
            refusal,
        } = self
            .applied
            .borrow_mut()
            .remove(&position)
            .unwrap_or_default();

        if let Some(key) = keys_in(exception).difference(&policies).next() {
            let advice = format!(
                "converts only together with the policy {key:?}; give that too, or mend what refuses it"
            );
            return Err(FieldError::new("spec", advice));
        }
        if let Some(refusal) = refusal {
            return Err(refusal);
        }
        if specs.is_empty() && output.notes.is_empty() {
            return Err(FieldError::new(
                "spec",
                "names no rule that can be waived; correct the names, or leave it out",
            ));
        }

        for (index, spec) in specs.into_iter().enumerate() {
            let mut name = name_of(exception).to_owned();
            if index > 0 {
                name = derived_name(&name, &(index + 1).to_string());
            }
            output
                .objects
                .push(cluster_object("AdmissionException", &name, exception, spec));
        }
        Ok(output)
    }
}

impl Waivers<'_> {
    pub fn apply(&mut self, mut waivable: Waivable<'_, '_>) {
        for (position, applied) in &mut self.applied {
            let exception = Node::root(&self.inputs.all[*position].object);
            let outcome = match waivable.rule {
                Some(rule) => {
                    applied.classic(&exception, &self.key, rule, &mut waivable, self.inputs)
                }
                None => applied.in_cel(&exception, &mut waivable),
            };
            applied.refusal = applied.refusal.take().or(outcome.err());
        }
    }
}

impl Applied {
    fn classic(
        &mut self,
        exception: &Node<'_>,
        key: &str,
        rule: &Rule<'_>,
        waivable: &mut Waivable<'_, '_>,
        inputs: &Inputs<'_>,
    ) -> Result<()> {
        let spec = exception.get("spec");
        spec.get("podSecurity").refuse_if_set(
            "write an AdmissionException for require/podSecurity/CONTROL, with its images",
        )?;
        spec.only("exceptions match conditions background")?;

        let name = rule.node.get("name").text()?;
        let mut is_named = false;
        for entry in spec
            .get("exceptions")
            .items()?
            .iter()
            .filter(|entry| entry.get("policyName").value == key)
        {
            is_named |= entry
                .get("ruleNames")
                .texts()?
                .iter()
                .any(|pattern| glob(pattern, name));
        }
        if !is_named {
            return Ok(());
        }

        let filters = Filters::read(&spec.get("match"), &inputs.kinds, &mut self.output)?;
        if !spec.get("conditions").is_set()
            && let Some(plain) = plain_specs(&filters, rule)
        {
            plain
                .into_iter()
                .for_each(|ours| self.add(ours, exception, waivable));
            return Ok(());
        }

        let scope = Scope::new(&inputs.kinds, shape_of(&rule.targets, &inputs.kinds), false);
        let applies = cel::all([
            filters.test(&rule.targets, None)?,
            conditions::translate(&spec.get("conditions"), &scope)?,
        ]);
        self.fold(&source(&applies.not(), &spec)?, exception, waivable)
    }

    fn in_cel(&mut self, exception: &Node<'_>, waivable: &mut Waivable<'_, '_>) -> Result<()> {
        let spec = exception.get("spec");
        spec.only("policyRefs matchConditions reportResult")?;
        let conditions = spec.get("matchConditions").items()?;
        let expressions = conditions
            .iter()
            .map(|condition| condition.get("expression").text());
        let expressions = expressions.collect::<Result<Vec<_>>>()?;

        let mut plain = json!({});
        let mut is_plain = true;
        for part in expressions
            .iter()
            .flat_map(|expression| expression.split("&&"))
        {
            match PLAIN_CONDITION.captures(part) {
                Some(found) if &found[1] == "name" && plain["objects"].is_null() => {
                    plain["objects"] = json!([&found[2]])
                }
                Some(found) if &found[1] == "namespace" && plain["match"].is_null() => {
                    plain["match"] = json!({"namespaces": [&found[2]]})
                }
                _ => is_plain = false,
            }
        }
        if is_plain && plain["match"].is_object() {
            self.add(plain, exception, waivable);
            return Ok(());
        }

        // A line break ends a comment that the expression may end with.
        let each = Vec::from_iter(expressions.iter().map(|expression| {
            let ending = if expression.contains("//") { "\n" } else { "" };
            format!("!({}{ending})", expression.trim())
        }));
        let unless = if each.is_empty() {
            "false".to_owned()
        } else {
            each.join(" || ")
        };
        self.fold(&unless, exception, waivable)
    }

    /// Rules that are waived for the same objects share one AdmissionException.
    fn add(&mut self, mut ours: Value, exception: &Node<'_>, waivable: &Waivable<'_, '_>) {
        let description =
            exception.value["metadata"]["annotations"]["policies.kyverno.io/description"].as_str();
        ours["reason"] = description
            .unwrap_or("Imported from a Kyverno PolicyException.")
            .trim()
            .into();
        ours["policy"] = waivable.policy.into();

        let is_alike = |other: &&mut Value| {
            ["policy", "match", "objects"]
                .iter()
                .all(|field| other[field] == ours[field])
        };
        match self.specs.iter_mut().find(is_alike) {
            Some(other) => other.slot("rules").list().push(waivable.address.into()),
            None => {
                ours["rules"] = json!([waivable.address]);
                self.specs.push(ours);
            }
        }
    }

    fn fold(
        &mut self,
        unless: &str,
        exception: &Node<'_>,
        waivable: &mut Waivable<'_, '_>,
    ) -> Result<()> {
        let Some(spec) = &mut waivable.spec else {
            return exception.get("spec").refuse(
                "a requirement is waived only by namespaces, names and labels; name the namespaces",
            );
        };

        add_condition(
            spec,
            &format!("except-{:.50}", name_of(exception.value)),
            unless,
        );
        self.output.note(format!(
            "it has become a match condition of {} in the policy {}",
            waivable.address, waivable.policy
        ));
        Ok(())
    }
}

/// The `match` and the `objects` of an AdmissionException for each filter, if those say all.
fn plain_specs(filters: &Filters<'_>, rule: &Rule<'_>) -> Option<Vec<Value>> {
    if filters.all.is_empty() || (filters.needs_all && filters.all.len() > 1) {
        return None;
    }

    let mut specs = Vec::new();
    for filter in &filters.all {
        let scope = namespaces::of_filter(filter)?;
        let limits = typed::<Match>(&scope).ok()?.limits_namespaces();
        let covers_all = rule.targets.iter().all(|target| filter.covers(target));
        if !limits || !covers_all || !filter.operations.is_empty() {
            return None;
        }

        let mut spec = json!({"match": scope});
        put(&mut spec, "objects", filter.names().ok()?);
        specs.push(spec);
    }
    Some(specs)
}
