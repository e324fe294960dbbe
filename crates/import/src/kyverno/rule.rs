//! A classic rule that validates or mutates, as the spec of a rule or a mutation of ours.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use windlass_api::json::Lenient;

use super::{
    conditions, mutate,
    selection::{Filters, OPERATIONS, Target, shape_of},
    validate,
    values::{Scope, declare},
};
use crate::{
    cel::{self, Cel, literal},
    constraints::{add_condition, denies_outright, see_every_update, source},
    kinds::Kinds,
    node::{Node, Result},
    output::Output,
};

pub(super) struct Rule<'n> {
    pub node: Node<'n>,
    pub matched: Filters<'n>,
    pub excluded: Filters<'n>,
    pub targets: BTreeSet<Target>,
}

/// The rule's spec for some operations, without its constraints.
struct Translation {
    spec: Value,
    /// Whether anything could be denied or changed.
    has_effect: bool,
    reads_subject: bool,
    output: Output,
}

impl<'n> Rule<'n> {
    pub fn read(node: Node<'n>, kinds: &Kinds, output: &mut Output) -> Result<Self> {
        node.only(
            "name match exclude context preconditions celPreconditions validate mutate generate verifyImages \
             skipBackgroundRequests reportProperties",
        )?;
        let matched = Filters::read(&node.get("match"), kinds, output)?;
        let targets = matched.targets();
        if targets.is_empty() {
            return node
                .get("match")
                .refuse("names no kind; list some under resources.kinds");
        }

        Ok(Self {
            excluded: Filters::read(&node.get("exclude"), kinds, output)?,
            node,
            matched,
            targets,
        })
    }

    /// Whether Kyverno could make rules for workloads from a policy that has this rule.
    pub fn lets_workloads_be_judged(&self) -> bool {
        let mut filters = self.matched.all.iter().chain(&self.excluded.all);
        filters.all(|filter| {
            let mixes_pods = filter.targets.len() > 1 && filter.targets.iter().any(Target::is_pod);
            !mixes_pods && !filter.has_any("name names selector annotations")
        })
    }

    pub fn translate(&self, kinds: &Kinds, output: &mut Output) -> Result<Value> {
        let mut kept = Vec::new();
        for operation in OPERATIONS
            .into_iter()
            .filter(|operation| self.may_meet(operation))
        {
            let translation = self.translate_for(&[operation], kinds)?;

            // Kyverno would also keep an object that breaks the rule from being deleted.
            let is_by_accident =
                operation == "DELETE" && translation.reads_subject && !self.mentions("DELETE");
            if translation.has_effect && is_by_accident {
                output.note(format!(
                    "{} does not name DELETE, so it no longer stops one",
                    self.node.field
                ));
            } else if translation.has_effect {
                kept.push((operation, translation));
            }
        }

        let operations = Vec::from_iter(kept.iter().map(|(operation, _)| *operation));
        let translation = match kept.pop() {
            None => {
                return self
                    .node
                    .refuse("can never deny or change anything; correct it, or remove it");
            }
            Some((_, last)) if kept.iter().all(|(_, other)| other.spec == last.spec) => last,
            Some(_) => self.translate_for(&operations, kinds)?,
        };

        output.notes.extend(translation.output.notes);
        let mut spec = translation.spec;
        spec["matchConstraints"] = json!({"resourceRules": self.resource_rules(&operations)});

        let is_strict = *self.node.at("validate.allowExistingViolations").value == false;
        let is_about_updates = self
            .node
            .at("validate.deny")
            .value
            .to_string()
            .contains("UPDATE");
        if is_strict || is_about_updates || denies_outright(&spec) {
            see_every_update(&mut spec);
        }
        Ok(spec)
    }

    fn mentions(&self, word: &str) -> bool {
        let parts = self.node.copy("match preconditions context");
        let checks = self.node.get("validate").copy("deny foreach cel");
        format!("{parts}{checks}").contains(word)
            || self.node.get("mutate").value.to_string().contains(word)
    }

    fn may_meet(&self, operation: &str) -> bool {
        let validate = self.node.get("validate");
        let is_named = self
            .matched
            .all
            .iter()
            .any(|filter| filter.operations.contains(&operation));
        let has_conditions = !validate.get("deny").is_null() || validate.get("foreach").is_set();

        match operation {
            "CONNECT" => self.targets.iter().any(Target::is_connection),
            _ if self.targets.iter().all(Target::is_connection) => false,
            "DELETE" => has_conditions || (is_named && validate.get("cel").is_set()),
            _ => true,
        }
    }

    fn scope_for<'a>(&self, operations: &[&'a str], kinds: &'a Kinds) -> Scope<'a> {
        let is_for_pods = self.targets.iter().all(Target::is_pod);
        let mut scope = Scope::new(kinds, shape_of(&self.targets, kinds), is_for_pods);

        if let [only] = operations {
            scope.operation = Some(only);
        }
        if operations.contains(&"DELETE") {
            let is_deleted = match scope.operation {
                Some(_) => literal(true),
                None => scope.subject.binary("==", literal(Value::Null)),
            };
            scope.subject = cel::choose(&is_deleted, cel::name("oldObject"), cel::name("object"));
        }
        scope
    }

    /// The conditions that stand for `match` and `exclude`, by name.
    fn selection(
        &self,
        operations: &[&str],
        only: Option<&str>,
    ) -> Result<Vec<(&'static str, Cel)>> {
        let is_matched = self.matched.test(&self.targets, only)?;
        let is_not_excluded = self.excluded.test(&self.targets, only)?.not();

        let mut filters = self.matched.all.iter().chain(&self.excluded.all);
        let can_change = filters.any(|filter| filter.has_any("selector annotations"));
        if !(can_change && operations.contains(&"UPDATE") && self.guards_updates()) {
            return Ok(vec![("match", is_matched), ("exclude", is_not_excluded)]);
        }

        // An update must not get round the rule by taking away the label that selects the object.
        let old = cel::name("oldObject");
        let was_selected = cel::all([
            old.binary("!=", literal(Value::Null)),
            self.matched.test_on(&old, &self.targets, only)?,
            self.excluded.test_on(&old, &self.targets, only)?.not(),
        ]);
        let is_selected = cel::all([is_matched, is_not_excluded]);
        Ok(vec![("match", cel::any([is_selected, was_selected]))])
    }

    /// Whether it is about who may change an object, or how, and not only about what results.
    fn guards_updates(&self) -> bool {
        let deny = self.node.at("validate.deny");
        let is_outright = !deny.is_null() && !deny.get("conditions").is_set();
        let is_about_requests = ["UPDATE", "oldObject", "userInfo"]
            .iter()
            .any(|word| self.mentions(word));

        is_outright || (self.node.get("validate").is_set() && is_about_requests)
    }

    fn translate_for(&self, operations: &[&'static str], kinds: &Kinds) -> Result<Translation> {
        let node = &self.node;
        let mut scope = self.scope_for(operations, kinds);
        let mut output = Output::default();
        let mut spec = json!({});

        let variables = declare(&node.get("context"), &mut scope)?;
        let preconditions = conditions::translate(&node.get("preconditions"), &scope)?;
        let mut conditions = self.selection(operations, scope.operation)?;
        conditions.push(("preconditions", preconditions.clone()));
        for (name, condition) in conditions
            .iter()
            .filter(|(_, condition)| !condition.is(true))
        {
            add_condition(&mut spec, name, &source(condition, &node.get(name))?);
        }
        for condition in node.get("celPreconditions").items()? {
            add_condition(
                &mut spec,
                condition.get("name").text()?,
                condition.get("expression").text()?,
            );
        }

        let mut is_allowed = None;
        if node.get("mutate").is_set() {
            spec["mutations"] = mutate::translate(&node.get("mutate"), &scope)?.into();
        } else {
            is_allowed =
                validate::translate(&node.get("validate"), &scope, &mut spec, &mut output)?;
        }
        for (name, expression) in &variables {
            let variable =
                json!({"name": name, "expression": source(expression, &node.get("context"))?});
            spec.slot("variables").list().push(variable);
        }
        for resource in scope.lookups.borrow().iter() {
            output.note(format!(
                "it looks up {resource}; let Windlass list and watch them, as docs/lookups.md shows"
            ));
        }

        let mut all_parts = variables
            .iter()
            .map(|(_, expression)| expression)
            .chain(&is_allowed)
            .chain([&preconditions]);
        Ok(Translation {
            has_effect: conditions.iter().all(|(_, condition)| !condition.is(false))
                && !is_allowed
                    .as_ref()
                    .is_some_and(|check: &Cel| check.is(true)),
            reads_subject: all_parts.any(|part| part.reads("oldObject")),
            spec,
            output,
        })
    }

    fn resource_rules(&self, operations: &[&str]) -> Vec<Value> {
        let mut by_group = BTreeMap::<_, BTreeSet<String>>::new();
        for target in &self.targets {
            let resources = by_group
                .entry((&target.group, &target.version))
                .or_default();
            resources.insert(target.resource());

            // Kyverno lets a rule on pods see `kubectl debug` too.
            let reads_them = self.node.value.to_string().contains("ephemeralContainers");
            if target.is_pod() && reads_them && !self.node.get("mutate").is_set() {
                resources.insert("pods/ephemeralcontainers".to_owned());
            }
        }

        let rule = |((group, version), resources)| json!({"apiGroups": [group], "apiVersions": [version], "operations": operations, "resources": resources});
        by_group.into_iter().map(rule).collect()
    }
}
