//! Checks the literal arguments of `resource.Get` and `resource.List`.

use super::{Result, invalid};
use crate::{
    lookup::Source,
    program::{Lookup, Node, Verb},
};

pub(super) const NAMES: [&str; 2] = ["resource.Get", "resource.List"];

pub(super) fn lower(name: &str, mut args: Vec<Node>) -> Result<Node> {
    let verb = match (name, args.len()) {
        ("resource.Get", 4) => Verb::Get,
        ("resource.List", 3) => Verb::List,
        ("resource.List", 4) => Verb::ListByLabels,
        _ => {
            return invalid(
                "call resource.Get(apiVersion, resource, namespace, name) \
                 or resource.List(apiVersion, resource, namespace)",
            );
        }
    };

    let (Some(api_version), Some(resource)) = (literal(&args[0]), literal(&args[1])) else {
        return invalid(format!(
            "the first two arguments of {name} must be literals, such as 'v1' and 'configmaps'"
        ));
    };
    if api_version.split('/').count() > 2 || !api_version.split('/').all(is_name) {
        return invalid(format!(
            "{api_version:?} is no apiVersion; give one such as 'v1' or 'apps/v1'"
        ));
    }
    if !is_name(resource) {
        return invalid(format!(
            "{resource:?} is no resource; give a plural in lower case, such as 'configmaps'"
        ));
    }
    if api_version == "v1" && resource == "secrets" {
        return invalid("no Secret can be read; keep what a policy needs in a ConfigMap");
    }

    let namespace = literal(&args[2]).filter(|namespace| !namespace.is_empty());
    if let Some(namespace) = namespace
        && !is_name(namespace)
    {
        return invalid(format!(
            "{namespace:?} is no namespace; give a name, or '' for every namespace"
        ));
    }

    let source = Source {
        api_version: api_version.to_owned(),
        resource: resource.to_owned(),
        namespace: namespace.map(str::to_owned),
    };
    args.drain(..2);
    Ok(Node::Lookup(Box::new(Lookup { verb, source, args })))
}

fn literal(node: &Node) -> Option<&str> {
    match node {
        Node::Constant(value) => value.as_str(),
        _ => None,
    }
}

/// Whether the text is safe as one segment of a URL's path.
fn is_name(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    text.starts_with(is_plain) && text.chars().all(|c| is_plain(c) || c == '-' || c == '.')
}
