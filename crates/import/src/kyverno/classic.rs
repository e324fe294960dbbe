//! ClusterPolicy and Policy.
//!
//! A policy of ours has one mode and one `match`, so a policy whose rules differ in those becomes
//! several. The first keeps the name.

use serde_json::{Value, json};
use windlass_api::json::Lenient;

use super::{
    exceptions::{Exceptions, Waivable},
    generate, namespaces, references, requirements,
    rule::Rule,
    selection::Target,
    values::{Scope, Shape},
};
use crate::{
    kinds::Kinds,
    node::{Node, Result},
    output::{Output, cluster_object, derived_name, fit_name, put},
};

const POLICY_FIELDS: &str = "rules validationFailureAction background admission failurePolicy webhookConfiguration \
    webhookTimeoutSeconds schemaValidation emitWarning useServerSideApply generateExisting \
    generateExistingOnPolicyUpdate applyRules";

/// One object in the making.
struct Draft {
    kind: &'static str,
    name: String,
    spec: Value,
}

struct Converter<'c, 'n> {
    policy: &'c Node<'n>,
    name: &'n str,
    kinds: &'c Kinds,
    drafts: Vec<Draft>,
    output: Output,
}

pub(super) fn convert(
    policy: &Node<'_>,
    kinds: &Kinds,
    exceptions: &Exceptions<'_>,
) -> Result<Output> {
    let spec = policy.get("spec");
    spec.get("validationFailureActionOverrides")
        .refuse_if_set("a policy has one mode; write one policy for each group of namespaces")?;
    spec.at("webhookConfiguration.matchConditions")
        .refuse_if_set("move these into each rule's celPreconditions")?;
    spec.only(POLICY_FIELDS)?;
    if spec.get("applyRules").value == "One" {
        return spec
            .get("applyRules")
            .refuse("every rule applies; give the rules preconditions that exclude each other");
    }

    let mut converter = Converter {
        policy,
        name: policy.at("metadata.name").text()?,
        kinds,
        drafts: Vec::new(),
        output: Output::default(),
    };
    let unescaped = Node {
        value: &references::unescape(&spec.get("rules"))?,
        field: spec.get("rules").field,
    };
    let mut rules = Vec::new();
    for node in unescaped.items()? {
        rules.push(Rule::read(node, kinds, &mut converter.output)?);
    }
    if rules.is_empty() {
        return spec.get("rules").refuse("is empty; give a rule");
    }

    let mut waivers = exceptions.for_policy(policy);
    for rule in &rules {
        let Some((position, address)) = converter.add(rule)? else {
            continue;
        };
        let Draft { name, spec, .. } = &mut converter.drafts[position];

        let list = address.split('/').next().filter(|list| *list != "require");
        let last = list.and_then(|list| spec.slot(list).list().last_mut());
        waivers.apply(Waivable {
            rule: Some(rule),
            policy: name,
            address: &address,
            spec: last.map(|entry| entry.slot("spec")),
        });
    }

    let output = converter.finish(&rules)?;
    exceptions.commit(waivers);
    Ok(output)
}

impl Converter<'_, '_> {
    /// Returns the position of the AdmissionPolicy that has got the rule, and the rule's address.
    fn add(&mut self, rule: &Rule<'_>) -> Result<Option<(usize, String)>> {
        let node = &rule.node;
        let name = fit_name(node.get("name").text()?);
        let actions = ["validate", "mutate", "generate", "verifyImages"];
        let given = Vec::from_iter(
            actions
                .into_iter()
                .filter(|action| node.get(action).is_set()),
        );

        match given.as_slice() {
            ["validate"] if node.at("validate.podSecurity").is_set() => {
                self.add_pod_security(rule, &name).map(Some)
            }
            ["validate"] => {
                let mode = self.mode(&node.at("validate.failureAction"))?;
                self.add_cel(rule, "rules", &name, mode).map(Some)
            }
            ["mutate"] => self.add_cel(rule, "mutations", &name, "Enforce").map(Some),
            ["verifyImages"] => self.add_signatures(rule, &name).map(Some),
            ["generate"] => {
                let scope = namespaces::of_namespaces(node, &rule.matched, &rule.excluded)?;
                let position =
                    self.draft("NamespaceTemplate", json!({"match": scope}), &name, |_| {
                        true
                    });
                generate::translate(
                    &node.get("generate"),
                    &mut self.drafts[position].spec,
                    &mut self.output,
                )?;

                if !node.at("generate.generateExisting").is_set()
                    && !self.policy.at("spec.generateExisting").is_set()
                {
                    self.output.note("a NamespaceTemplate also fills the namespaces that exist already; narrow its match if it must not");
                }
                Ok(None)
            }
            _ => node.refuse("give one of validate, mutate, generate and verifyImages"),
        }
    }

    fn add_cel(
        &mut self,
        rule: &Rule<'_>,
        list: &str,
        name: &str,
        mode: &str,
    ) -> Result<(usize, String)> {
        let mut spec = rule.translate(self.kinds, &mut self.output)?;
        let policy = self.policy.get("spec");
        let failure_policy = policy
            .at("webhookConfiguration.failurePolicy")
            .optional_text()?;
        put(
            &mut spec,
            "failurePolicy",
            failure_policy.or(policy.get("failurePolicy").optional_text()?),
        );

        let head = self.head(mode, json!({}))?;
        let position = self.draft("AdmissionPolicy", head, mode, |_| true);
        let entries = self.drafts[position].spec.slot(list).list();
        if entries.iter().any(|entry| entry["name"] == name) {
            return rule
                .node
                .get("name")
                .refuse("another rule has this name; rename one");
        }
        entries.push(json!({"name": name, "spec": spec}));
        Ok((position, format!("{list}/{name}")))
    }

    fn add_pod_security(&mut self, rule: &Rule<'_>, name: &str) -> Result<(usize, String)> {
        let validate = rule.node.get("validate");
        validate.only("podSecurity message failureAction allowExistingViolations")?;
        let security = requirements::pod_security(&validate.get("podSecurity"))?;

        let scope = namespaces::of_pods(&rule.node, &rule.matched, &rule.excluded)?;
        let head = self.head(self.mode(&validate.get("failureAction"))?, scope)?;
        let position = self.draft("AdmissionPolicy", head, name, |spec| {
            spec["require"]["podSecurity"].is_null()
        });
        *self.drafts[position]
            .spec
            .slot("require")
            .slot("podSecurity") = security;
        Ok((position, "require/podSecurity".to_owned()))
    }

    fn add_signatures(&mut self, rule: &Rule<'_>, name: &str) -> Result<(usize, String)> {
        let scope = Scope::new(self.kinds, Shape::Any, false);
        let mut entries = Vec::new();
        let mut modes = Vec::new();
        for written in rule.node.get("verifyImages").items()? {
            entries.extend(requirements::signatures(
                &written,
                &scope,
                &mut self.output,
            )?);
            modes.push(self.mode(&written.get("failureAction"))?);
        }
        modes.dedup();
        let [mode] = modes[..] else {
            return rule
                .node
                .get("verifyImages")
                .refuse("its entries differ in failureAction; give each a rule of its own");
        };

        let head = self.head(
            mode,
            namespaces::of_pods(&rule.node, &rule.matched, &rule.excluded)?,
        )?;
        let position = self.draft("AdmissionPolicy", head, name, |spec| {
            spec["require"]["signatures"].is_null()
        });
        *self.drafts[position]
            .spec
            .slot("require")
            .slot("signatures") = entries.into();
        Ok((position, "require/signatures".to_owned()))
    }

    fn mode(&self, of_rule: &Node<'_>) -> Result<&'static str> {
        let spec = self.policy.get("spec");
        let action = if of_rule.is_null() {
            spec.get("validationFailureAction")
        } else {
            of_rule.clone()
        };

        match action.optional_text()?.unwrap_or("Audit") {
            _ if *spec.get("admission").value == false => Ok("Audit"),
            "Enforce" | "enforce" => Ok("Enforce"),
            "Audit" | "audit" if spec.get("emitWarning").is_set() => Ok("Warn"),
            "Audit" | "audit" => Ok("Audit"),
            _ => action.refuse("use Enforce or Audit"),
        }
    }

    fn head(&self, mode: &str, mut scope: Value) -> Result<Value> {
        put(
            &mut scope,
            "namespaces",
            namespaces::own(self.policy)?["namespaces"].take(),
        );
        let mut head = json!({"mode": mode});
        put(&mut head, "match", scope);
        Ok(head)
    }

    /// Returns the position of a draft with this mode and match that has room, after making one if
    /// there is none.
    fn draft(
        &mut self,
        kind: &'static str,
        head: Value,
        suffix: &str,
        has_room: impl Fn(&Value) -> bool,
    ) -> usize {
        let fits = |draft: &Draft| {
            draft.kind == kind
                && draft.spec["mode"] == head["mode"]
                && draft.spec["match"] == head["match"]
                && has_room(&draft.spec)
        };
        self.drafts.iter().position(fits).unwrap_or_else(|| {
            let mut name = self.name.to_owned();
            if self.drafts.iter().any(|draft| draft.kind == kind) {
                name = derived_name(&name, suffix);
            }
            self.drafts.push(Draft {
                kind,
                name,
                spec: head,
            });
            self.drafts.len() - 1
        })
    }

    fn finish(mut self, rules: &[Rule<'_>]) -> Result<Output> {
        let annotations = self.policy.at("metadata.annotations");
        let controllers = annotations
            .get("pod-policies.kyverno.io/autogen-controllers")
            .optional_text()?;
        let judges_workloads =
            controllers != Some("none") && rules.iter().all(Rule::lets_workloads_be_judged);
        let is_on_pods = rules
            .iter()
            .any(|rule| rule.targets.iter().any(Target::is_pod));
        if judges_workloads && controllers.is_some_and(|listed| listed != "all") {
            self.output.note(
                "every kind of workload is judged by its pods, and not only those that were listed",
            );
        }

        for Draft {
            kind,
            name,
            mut spec,
        } in self.drafts
        {
            if is_on_pods
                && !judges_workloads
                && (spec["rules"].is_array() || spec["require"].is_object())
            {
                spec["workloads"] = "Ignore".into();
            }
            if spec["match"] == json!({}) {
                spec.unset("match");
            }
            self.output
                .objects
                .push(cluster_object(kind, &name, self.policy.value, spec));
        }
        Ok(self.output)
    }
}
