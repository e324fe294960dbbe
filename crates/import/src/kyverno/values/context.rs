//! A rule's `context`: variables, ConfigMaps and reads from the API server.

use std::rc::Rc;

use serde_json::Value;

use super::{
    query::{query, substitute},
    scope::Scope,
    term::{Presence, Shape, Term},
};
use crate::{
    cel::{self, Cel, is_identifier, literal},
    node::{Node, Result},
};

/// An entry that is shorter than this is written out where it is used.
const WORTH_A_VARIABLE: usize = 8;

/// Adds the entries to the scope. Outside a `foreach`, they become the variables that are returned.
pub(crate) fn declare<'a>(context: &Node<'_>, scope: &mut Scope<'a>) -> Result<Vec<(String, Cel)>> {
    let mut variables = Vec::<(String, Cel)>::new();

    for entry in context.items()? {
        let name = entry.get("name").text()?;
        let mut term = read(&entry, scope)?;

        let is_new = variables.iter().all(|(taken, _)| taken != name);
        let is_plain = matches!(term.presence, Presence::Always | Presence::If(_));
        if scope.depth == 0
            && is_identifier(name)
            && is_new
            && is_plain
            && term.value.size >= WORTH_A_VARIABLE
        {
            let variable = cel::name("variables").field(name);
            variables.push((
                name.to_owned(),
                std::mem::replace(&mut term.value, variable),
            ));
        }
        scope.bind(name, term);
    }
    Ok(variables)
}

fn read<'a>(entry: &Node<'_>, scope: &Scope<'a>) -> Result<Term<'a>> {
    entry.get("imageRegistry").refuse_if_set(
        "Windlass reads nothing from registries but signatures; attest the fact, and use require.signatures",
    )?;
    entry
        .get("globalReference")
        .refuse_if_set("there is no global context; use an apiCall, which becomes a lookup")?;
    entry.only("name configMap apiCall variable")?;

    let text = |node: Node<'_>| {
        let term = substitute(node.text()?, scope).map_err(|why| node.fault(why))?;
        Ok(term.as_text())
    };
    if let map = entry.get("configMap")
        && map.is_set()
    {
        let namespace = map.get("namespace");
        let namespace = if namespace.is_null() {
            literal("default")
        } else {
            text(namespace)?
        };
        return Ok(look_up(
            "v1",
            "configmaps",
            namespace,
            Some(text(map.get("name"))?),
            scope,
        ));
    }

    let call = entry.get("apiCall");
    let (source, start) = if call.is_set() {
        call.get("service")
            .refuse_if_set("Windlass calls no service; keep the data in a ConfigMap")?;
        call.only("urlPath jmesPath method")?;
        if call
            .get("method")
            .optional_text()?
            .is_some_and(|method| method != "GET")
        {
            return call.get("method").refuse(
                "only GET is translated; for an access review, use authorizer in a CEL rule",
            );
        }
        let start = api_call(&call.get("urlPath"), scope)?;
        (call, Some(start))
    } else {
        let variable = entry.get("variable");
        variable.only("value jmesPath default")?;
        let start = given(&variable.get("value"), scope)?;
        (variable, start)
    };

    let path = source.get("jmesPath");
    let term = match path.optional_text()? {
        Some(written) => {
            Some(query(written, start.as_ref(), scope).map_err(|why| path.fault(why))?)
        }
        None => start,
    };
    match (term, given(&source.get("default"), scope)?) {
        (Some(term), Some(default)) => Ok(with_default(term, default)),
        (Some(term), None) | (None, Some(term)) => Ok(term),
        (None, None) => entry.refuse("has no value; give variable, configMap or apiCall"),
    }
}

fn with_default<'a>(term: Term<'a>, default: Term<'a>) -> Term<'a> {
    let shape = term.shape.or(&default.shape);
    if matches!(shape, Shape::Any) && !matches!(term.shape, Shape::Any) {
        return Term::either(term.is_present(), term.present(), default);
    }
    Term::new(term.or_default(default.required()), shape)
}

fn given<'a>(node: &Node<'_>, scope: &Scope<'a>) -> Result<Option<Term<'a>>> {
    match node.value {
        Value::Null => Ok(None),
        Value::String(text) => substitute(text, scope)
            .map(Some)
            .map_err(|why| node.fault(why)),
        other if other.to_string().contains("{{") => {
            node.refuse("has variables inside a list or a map; give each an entry of its own")
        }
        other => Ok(Some(Term::constant(other.clone()))),
    }
}

fn api_call<'a>(url: &Node<'_>, scope: &Scope<'a>) -> Result<Term<'a>> {
    let unknown = "is no plain list or get of a resource; use resource.List in a CEL rule";
    let segments = Vec::from_iter(url.text()?.trim_matches('/').split('/'));
    let (api_version, rest) = match segments.as_slice() {
        ["api", version, rest @ ..] => ((*version).to_owned(), rest),
        ["apis", group, version, rest @ ..] => (format!("{group}/{version}"), rest),
        _ => return url.refuse(unknown),
    };
    let (namespace, plural, name) = match *rest {
        [plural] => ("", plural, None),
        [plural, name] => ("", plural, Some(name)),
        ["namespaces", namespace, plural] => (namespace, plural, None),
        ["namespaces", namespace, plural, name] => (namespace, plural, Some(name)),
        _ => return url.refuse(unknown),
    };

    if format!("{api_version}{plural}").contains(['{', '?'])
        || name.is_some_and(|name| name.contains('?'))
    {
        return url.refuse(unknown);
    }
    if plural == "secrets" {
        return url.refuse("no policy may read a Secret; keep the fact in a ConfigMap or a label");
    }
    let text = |segment| {
        substitute(segment, scope)
            .map(|term| term.as_text())
            .map_err(|why| url.fault(why))
    };
    Ok(look_up(
        &api_version,
        plural,
        text(namespace)?,
        name.map(text).transpose()?,
        scope,
    ))
}

fn look_up<'a>(
    api_version: &str,
    plural: &str,
    namespace: Cel,
    name: Option<Cel>,
    scope: &Scope<'a>,
) -> Term<'a> {
    scope.lookups.borrow_mut().insert(plural.to_owned());

    let (group, _) = windlass_api::json::split_api_version(api_version);
    let resource = scope.kinds.by_plural(group, plural);
    let types = resource.map_or(Vec::new(), |resource| scope.kinds.types_of(resource));
    let object = Shape::Object(types, scope.kinds.metadata());

    let args = [literal(api_version), literal(plural), namespace];
    match name {
        Some(name) => Term::new(
            cel::call("resource.Get", args.into_iter().chain([name])),
            object,
        ),
        None => Term::new(
            cel::call("resource.List", args),
            Shape::Items(Rc::new(object)),
        ),
    }
}
