//! A classic rule's `generate`, where it puts an object into each new namespace.

use serde_json::{Value, json};
use windlass_api::{json::Lenient, v1alpha1::NAMESPACE_KINDS};

use super::values::{Piece, pieces};
use crate::{
    node::{Node, Result},
    output::Output,
};

const NAME: &str = "request.object.metadata.name";

/// Adds the object to the spec of a NamespaceTemplate.
pub(super) fn translate(generate: &Node<'_>, spec: &mut Value, output: &mut Output) -> Result<()> {
    generate.only("apiVersion kind name namespace synchronize generateExisting data clone")?;
    let namespace = generate.get("namespace");
    if pieces(namespace.text()?) != Ok(vec![Piece::Variable(NAME)]) {
        return namespace.refuse(
            "a NamespaceTemplate writes only into the namespace that it matches; use a controller",
        );
    }
    if !generate.get("synchronize").is_set() {
        return generate.get("synchronize").refuse(
            "a NamespaceTemplate always puts its objects back; set this to true, if you want that",
        );
    }

    let kind = generate.get("kind").text()?;
    let Some((api_version, ..)) = NAMESPACE_KINDS.iter().find(|(_, known, _)| *known == kind)
    else {
        return generate
            .get("kind")
            .refuse("a NamespaceTemplate cannot make this kind; use a GitOps tool");
    };
    if generate
        .get("apiVersion")
        .optional_text()?
        .is_some_and(|given| given != *api_version)
    {
        return generate.get("apiVersion").refuse(format!(
            "a NamespaceTemplate makes only {api_version}; use a GitOps tool"
        ));
    }
    if kind.starts_with("Role") {
        output
            .note("list what it grants in the chart's controller.bindableRoles or grantableRules");
    }

    if generate.get("clone").is_set() {
        return copy(generate, kind, spec, output);
    }
    if kind == "Secret" {
        return generate.get("data").refuse(
            "a Secret can only be copied; put it into Windlass's namespace, and use clone",
        );
    }

    generate.get("data").entries()?;
    let mut resource = with_params(&generate.get("data"), spec)?;
    *resource.slot("apiVersion") = json!(api_version);
    *resource.slot("kind") = kind.into();
    *resource.slot("metadata").slot("name") = with_params(&generate.get("name"), spec)?;
    resource["metadata"].unset("namespace");
    spec.slot("resources").list().push(resource);
    Ok(())
}

fn copy(generate: &Node<'_>, kind: &str, spec: &mut Value, output: &mut Output) -> Result<()> {
    let name = generate.get("name").text()?;
    if !["Secret", "ConfigMap"].contains(&kind)
        || generate.at("clone.name").value != name
        || name.contains("{{")
    {
        return generate
            .get("clone")
            .refuse("only a Secret or a ConfigMap is copied, under its own name; use data");
    }

    output.note(format!("move the {kind} {name} into Windlass's namespace, and list it in the chart's controller.copyable{kind}s"));
    spec.slot("copies")
        .list()
        .push(json!({"kind": kind, "name": name}));
    Ok(())
}

/// Turns the variables in a value into references, and declares their params in `spec`.
fn with_params(node: &Node<'_>, spec: &mut Value) -> Result<Value> {
    match node.value {
        Value::Array(_) => node
            .items()?
            .iter()
            .map(|item| with_params(item, spec))
            .collect(),
        Value::Object(_) => {
            let mut map = json!({});
            for (key, child) in node.entries()? {
                if key.contains("{{") {
                    return child.refuse("a key cannot have a variable; write it in full");
                }
                map[key] = with_params(&child, spec)?;
            }
            Ok(map)
        }
        Value::String(text) if text.contains("$(params.") => {
            node.refuse("this text would be taken for a reference; change it")
        }
        Value::String(text) => {
            let mut rewritten = String::new();
            for piece in pieces(text).map_err(|why| node.fault(why))? {
                rewritten += &match piece {
                    Piece::Text(text) => text,
                    Piece::Variable(source) => reference(source, node, spec)?,
                };
            }
            Ok(rewritten.into())
        }
        scalar => Ok(scalar.clone()),
    }
}

fn reference(source: &str, origin: &Node<'_>, spec: &mut Value) -> Result<String> {
    let entry = ["labels", "annotations"].into_iter().find_map(|map| {
        let key = source.strip_prefix(&format!("request.object.metadata.{map}."))?;
        let quoted = key.strip_prefix('"').and_then(|key| key.strip_suffix('"'));
        let is_plain = |key: &&str| {
            key.chars()
                .all(|c| c.is_ascii_alphanumeric() || "._-/".contains(c))
        };
        let key = quoted
            .or((!key.contains('.')).then_some(key))
            .filter(is_plain)?;
        Some(format!("metadata.{map}['{key}']"))
    });
    let field_path = match entry {
        Some(field_path) => field_path,
        None if [NAME, "request.namespace"].contains(&source) => "metadata.name".to_owned(),
        None => return origin.refuse(
            "only the namespace's name, labels and annotations can be used; remove the variable",
        ),
    };

    let params = spec.slot("params").list();
    let position = params
        .iter()
        .position(|param| param["fieldPath"] == field_path)
        .unwrap_or_else(|| {
            let name = if field_path == "metadata.name" {
                "namespace".to_owned()
            } else {
                format!("value{}", params.len() + 1)
            };
            params.push(json!({"name": name, "fieldPath": field_path}));
            params.len() - 1
        });
    Ok(format!("$(params.{})", params[position]["name"].text()))
}
