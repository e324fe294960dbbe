//! A classic rule's `match` and `exclude`.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::values::Shape;
use crate::{
    cel::{self, Cel, Variables, literal},
    constraints::{has_wildcard, matches_any_wildcard, matches_wildcard, request_field},
    kinds::{Kinds, guess_plural},
    node::{Node, Result},
    output::Output,
};

pub(super) const OPERATIONS: [&str; 4] = ["CREATE", "UPDATE", "DELETE", "CONNECT"];
const FILTER_FIELDS: &str = "resources subjects roles clusterRoles";

/// One entry of `kinds`. Any part may be `*`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Target {
    pub group: String,
    pub version: String,
    pub kind: String,
    plural: String,
    subresource: Option<String>,
}

/// One entry of `any` or `all`.
pub(super) struct Filter<'n> {
    pub node: Node<'n>,
    pub targets: BTreeSet<Target>,
    pub operations: Vec<&'n str>,
}

/// It holds if all of its filters do, or else if one does.
pub(super) struct Filters<'n> {
    pub all: Vec<Filter<'n>>,
    pub needs_all: bool,
}

impl Target {
    /// The forms are `Kind`, `version/Kind` and `group/version/Kind`, each with or without a
    /// subresource.
    fn read(node: &Node<'_>, kinds: &Kinds, output: &mut Output) -> Result<Vec<Self>> {
        let parts = Vec::from_iter(node.text()?.split('/'));
        let is_kind = |part: &&str| part.starts_with(|c: char| c.is_ascii_uppercase());
        let position = parts.iter().position(is_kind).unwrap_or(match parts.len() {
            2 if parts[0] == "*" => 0,
            length => length.min(3) - 1,
        });

        let (group, version) = match parts[..position] {
            [] => ("*", "*"),
            [version] => ("*", version),
            [group, version] => (group, version),
            _ => return node.refuse("is no kind; write Kind or group/version/Kind"),
        };
        let (kind, dotted) = parts[position]
            .split_once('.')
            .map_or((parts[position], None), |(kind, rest)| (kind, Some(rest)));
        if [group, version, kind]
            .iter()
            .any(|part| has_wildcard(part) && *part != "*")
        {
            return node.refuse("only a whole part may be a wildcard; list the kinds");
        }

        let target = |group: &str, plural: String| Self {
            group: group.to_owned(),
            version: version.to_owned(),
            kind: kind.to_owned(),
            plural,
            subresource: dotted
                .or(parts.get(position + 1).copied())
                .map(str::to_owned),
        };
        let known = kinds.named(group, kind);
        if !known.is_empty() {
            return Ok(known
                .iter()
                .map(|known| target(&known.group, known.plural.clone()))
                .collect());
        }
        if kind == "*" {
            return Ok(vec![target(group, kind.to_owned())]);
        }

        let plural = guess_plural(kind);
        output.note(format!(
            "the resource of {kind} is taken to be {plural}; to be sure, import its definition too"
        ));
        Ok(vec![target(group, plural)])
    }

    pub fn is_pod(&self) -> bool {
        self.group.is_empty() && self.kind == "Pod" && self.subresource.is_none()
    }

    /// Whether requests for it are CONNECTs.
    pub fn is_connection(&self) -> bool {
        let connections = ["exec", "attach", "portforward", "proxy"];
        self.subresource
            .as_deref()
            .is_some_and(|name| connections.contains(&name))
    }

    pub fn resource(&self) -> String {
        match &self.subresource {
            Some(subresource) => format!("{}/{subresource}", self.plural),
            None => self.plural.clone(),
        }
    }

    pub fn covers(&self, other: &Self) -> bool {
        let fits = |mine: &str, theirs: &str| mine == "*" || mine == theirs;
        fits(&self.group, &other.group)
            && fits(&self.version, &other.version)
            && fits(&self.plural, &other.plural)
            && self.subresource == other.subresource
    }

    fn test(&self) -> Cel {
        let resource = cel::name("request").field("resource");
        let part = |name, wanted: &str| matches_wildcard(&resource.field(name), wanted);
        let mut tests = vec![
            part("resource", &self.plural),
            part("group", &self.group),
            part("version", &self.version),
        ];
        tests.extend(
            self.subresource
                .iter()
                .map(|name| matches_wildcard(&request_field("subResource"), name)),
        );
        cel::all(tests)
    }
}

/// The shape of an object of any of the targets.
pub(super) fn shape_of<'a>(targets: &BTreeSet<Target>, kinds: &'a Kinds) -> Shape<'a> {
    let mut types = Vec::new();
    for target in targets {
        let known = kinds.by_plural(&target.group, &target.plural);
        let is_whole = target
            .subresource
            .as_deref()
            .is_none_or(|name| ["status", "ephemeralcontainers"].contains(&name));
        match known {
            Some(resource) if is_whole => types.extend(kinds.types_of(resource)),
            _ => return Shape::Object(Vec::new(), kinds.metadata()),
        }
    }
    Shape::Object(types, kinds.metadata())
}

impl<'n> Filters<'n> {
    pub fn read(node: &Node<'n>, kinds: &Kinds, output: &mut Output) -> Result<Self> {
        node.only(&format!("any all {FILTER_FIELDS}"))?;
        let needs_all = !node.get("any").is_set();
        let mut nodes = node.get(if needs_all { "all" } else { "any" }).items()?;
        if nodes.is_empty()
            && FILTER_FIELDS
                .split(' ')
                .any(|field| node.get(field).is_set())
        {
            nodes.push(node.clone());
        }

        let all = nodes
            .into_iter()
            .map(|node| Filter::read(node, kinds, output));
        Ok(Self {
            all: all.collect::<Result<_>>()?,
            needs_all,
        })
    }

    /// The kinds for which it can hold.
    pub fn targets(&self) -> BTreeSet<Target> {
        let mut targets: BTreeSet<Target> = self
            .all
            .iter()
            .flat_map(|filter| filter.targets.clone())
            .collect();
        if self.needs_all {
            targets.retain(|target| self.all.iter().all(|filter| filter.covers(target)));
        }
        targets
    }

    /// Whether it holds for a request for one of `targets`. With no filter, it never does.
    pub fn test(&self, targets: &BTreeSet<Target>, operation: Option<&str>) -> Result<Cel> {
        let subject = match operation {
            Some("CREATE" | "UPDATE") => cel::name("object"),
            _ => {
                let is_deleted = cel::name("object").binary("==", literal(Value::Null));
                cel::choose(&is_deleted, cel::name("oldObject"), cel::name("object"))
            }
        };
        self.test_on(&subject, targets, operation)
    }

    /// The same test, with the names, labels and annotations of `subject`.
    pub fn test_on(
        &self,
        subject: &Cel,
        targets: &BTreeSet<Target>,
        operation: Option<&str>,
    ) -> Result<Cel> {
        let tests = self
            .all
            .iter()
            .map(|filter| filter.test(subject, targets, operation));
        let tests = tests.collect::<Result<Vec<_>>>()?;

        if self.needs_all && !tests.is_empty() {
            return Ok(cel::all(tests));
        }
        Ok(cel::any(tests))
    }
}

impl<'n> Filter<'n> {
    fn read(node: Node<'n>, kinds: &Kinds, output: &mut Output) -> Result<Self> {
        node.only(&format!("any all {FILTER_FIELDS}"))?;
        for field in ["roles", "clusterRoles"] {
            node.get(field).refuse_if_set("a request does not carry its caller's roles; name subjects, or use authorizer in a CEL rule")?;
        }
        let resources = node.get("resources");
        resources.only(
            "kinds name names namespaces annotations selector namespaceSelector operations",
        )?;

        let mut targets = BTreeSet::new();
        for kind in resources.get("kinds").items()? {
            targets.extend(Target::read(&kind, kinds, output)?);
        }
        Ok(Self {
            operations: resources.get("operations").texts()?,
            node,
            targets,
        })
    }

    pub fn covers(&self, target: &Target) -> bool {
        self.targets.is_empty() || self.targets.iter().any(|mine| mine.covers(target))
    }

    /// Whether it asks for any of these fields of `resources`, which are parted by spaces.
    pub fn has_any(&self, fields: &str) -> bool {
        fields
            .split(' ')
            .any(|field| self.node.get("resources").get(field).is_set())
    }

    pub fn names(&self) -> Result<Vec<&'n str>> {
        let resources = self.node.get("resources");
        let mut names = resources.get("names").texts()?;
        names.extend(resources.get("name").optional_text()?);
        Ok(names)
    }

    fn test(
        &self,
        subject: &Cel,
        targets: &BTreeSet<Target>,
        operation: Option<&str>,
    ) -> Result<Cel> {
        let resources = self.node.get("resources");
        let mut tests = Vec::new();
        if !targets.iter().all(|target| self.covers(target)) {
            let is_relevant = |mine: &&Target| {
                targets
                    .iter()
                    .any(|target| mine.covers(target) || target.covers(mine))
            };
            tests.push(cel::any(
                self.targets.iter().filter(is_relevant).map(Target::test),
            ));
        }
        if !self.operations.is_empty() {
            let operation =
                operation.map_or_else(|| cel::name("request").field("operation"), literal);
            tests.push(operation.binary("in", literal(self.operations.clone())));
        }

        let metadata = subject.optional_field("metadata");
        let names = self.names()?;
        if !names.is_empty() {
            let generated = metadata
                .optional_field("generateName")
                .method("orValue", [request_field("name")]);
            let name = metadata
                .optional_field("name")
                .method("orValue", [generated]);
            tests.push(matches_any_wildcard(&name, &names));
        }
        let namespaces = resources.get("namespaces").texts()?;
        if !namespaces.is_empty() {
            tests.push(matches_any_wildcard(&namespace_of(targets), &namespaces));
        }

        tests.push(has_entries(
            &entries(&metadata, "annotations"),
            &resources.get("annotations"),
        )?);
        tests.push(selects(
            &resources.get("selector"),
            &entries(&metadata, "labels"),
        )?);
        if resources.get("namespaceSelector").is_set() {
            let namespace = cel::name("namespaceObject");
            let labels = entries(&namespace.optional_field("metadata"), "labels");

            // What lies in no namespace is judged as if in one without labels.
            let is_outside = namespace.binary("==", literal(Value::Null));
            let labels = cel::choose(&is_outside, literal(json!({})), labels);
            tests.push(selects(&resources.get("namespaceSelector"), &labels)?);
        }
        if self.node.get("subjects").is_set() {
            let subjects = self.node.get("subjects").items()?;
            tests.push(cel::any(
                subjects.iter().map(is_caller).collect::<Result<Vec<_>>>()?,
            ));
        }
        Ok(cel::all(tests))
    }
}

/// A Namespace counts as lying in itself.
fn namespace_of(targets: &BTreeSet<Target>) -> Cel {
    let is_for_namespaces = |target: &Target| ["*", "Namespace"].contains(&target.kind.as_str());
    if !targets.iter().any(is_for_namespaces) {
        return request_field("namespace");
    }

    let is_namespace = cel::name("request")
        .field("kind.kind")
        .binary("==", literal("Namespace"));
    cel::choose(
        &is_namespace,
        request_field("name"),
        request_field("namespace"),
    )
}

fn entries(metadata: &Cel, field: &str) -> Cel {
    metadata
        .optional_field(field)
        .method("orValue", [literal(json!({}))])
}

/// Keys and values may both have wildcards.
fn has_entries(map: &Cel, wanted: &Node<'_>) -> Result<Cel> {
    let mut tests = Vec::new();
    for (key, value) in wanted.entries()? {
        let value = value.text()?;
        let is_like = |key: Cel| matches_wildcard(&map.member(key, false), value);

        tests.push(if has_wildcard(key) {
            Variables::default().with("keys", |found| {
                map.each(
                    "exists",
                    found,
                    cel::all([matches_wildcard(found, key), is_like(found.clone())]),
                )
            })
        } else {
            cel::all([
                literal(key).binary("in", map.clone()),
                is_like(literal(key)),
            ])
        });
    }
    Ok(cel::all(tests))
}

fn selects(selector: &Node<'_>, labels: &Cel) -> Result<Cel> {
    selector.only("matchLabels matchExpressions")?;
    let mut tests = vec![has_entries(labels, &selector.get("matchLabels"))?];

    for expression in selector.get("matchExpressions").items()? {
        let key = literal(expression.get("key").text()?);
        let exists = key.binary("in", labels.clone());
        let values = literal(expression.get("values").texts()?);
        let is_in = cel::all([
            exists.clone(),
            labels.member(key, false).binary("in", values),
        ]);

        tests.push(match expression.get("operator").text()? {
            "In" => is_in,
            "NotIn" => is_in.not(),
            "Exists" => exists,
            "DoesNotExist" => exists.not(),
            _ => {
                return expression
                    .get("operator")
                    .refuse("use In, NotIn, Exists or DoesNotExist");
            }
        });
    }
    Ok(cel::all(tests))
}

fn is_caller(subject: &Node<'_>) -> Result<Cel> {
    let name = subject.get("name").text()?;
    let caller = cel::name("request").optional_field("userInfo");
    let user = caller
        .optional_field("username")
        .method("orValue", [literal("")]);

    Ok(match subject.get("kind").text()? {
        "User" => matches_wildcard(&user, name),
        "ServiceAccount" => {
            let namespace = subject.get("namespace").text()?;
            matches_wildcard(&user, &format!("system:serviceaccount:{namespace}:{name}"))
        }
        "Group" => Variables::default().with("groups", |group| {
            let groups = caller
                .optional_field("groups")
                .method("orValue", [cel::empty_list()]);
            groups.each("exists", group, matches_wildcard(group, name))
        }),
        _ => {
            return subject
                .get("kind")
                .refuse("use User, Group or ServiceAccount");
        }
    })
}
