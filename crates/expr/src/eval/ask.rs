//! The calls that the host answers: lookups, and `authorizer`'s `check`.

use super::Activation;
use crate::{
    host::Host,
    library::authorizer::check_of,
    lookup::Entry,
    meter::{Result, failure, no_overload},
    operators::Operator,
    program::{Lookup, Node, Verb},
    value::{Entries, Key, List, Map, Opaque, Text, Val},
};

/// As in Kubernetes, this lets one expression make two checks.
const CHECK_COST: usize = 350_000;

impl<'a> Activation<'a> {
    fn host(&self) -> Result<&'a dyn Host> {
        self.host
            .ok_or_else(|| failure("the cluster cannot be asked from here"))
    }

    pub(super) fn look_up(&mut self, lookup: &'a Lookup) -> Result<Val<'a>> {
        let collection = self.host()?.collection(&lookup.source)?;
        let namespace = self.node(&lookup.args[0])?;
        let namespace = namespace.text()?;

        let items = match lookup.verb {
            Verb::Get => {
                let name = self.node(&lookup.args[1])?;
                let name = name.text()?;
                let resource = &lookup.source.resource;
                return match collection.get(namespace, name) {
                    Some(object) => Ok(object.into()),
                    None if namespace.is_empty() => {
                        Err(failure(format_args!("{resource} {name:?} not found")))
                    }
                    None => Err(failure(format_args!(
                        "{resource} {name:?} not found in {namespace:?}"
                    ))),
                };
            }
            Verb::List => Val::List(List::Objects(collection.list(namespace))),
            Verb::ListByLabels => {
                let labels = self.node(&lookup.args[1])?;
                self.with_labels(collection.list(namespace), &labels)?
            }
        };
        Ok(Entries::from([(Key::Text(Text::Borrowed("items")), items)]).into())
    }

    fn with_labels(&mut self, entries: &'a [Entry], wanted: &Val<'a>) -> Result<Val<'a>> {
        let Val::Map(wanted) = wanted else {
            return no_overload();
        };

        let mut matching = Vec::new();
        for entry in entries {
            let object = Val::from(entry.body());
            if self.has_labels(&object, wanted)? {
                matching.push(object);
            }
        }
        Ok(matching.into_iter().collect())
    }

    fn has_labels(&mut self, object: &Val<'a>, wanted: &Map<'a>) -> Result<bool> {
        let child = |parent: &Val<'a>, key: &Val<'a>| match parent {
            Val::Map(map) => map.get(key).unwrap_or(Val::Null),
            _ => Val::Null,
        };
        let labels = child(&child(object, &"metadata".into()), &"labels".into());

        self.meter.charge(1)?;
        for (key, value) in wanted.iter() {
            let is_equal = Operator::Equal.apply(&mut self.meter, &child(&labels, &key), &value)?;
            if !is_equal.bool()? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub(super) fn authorize(&mut self, check: &'a Node, verb: &'a Node) -> Result<Val<'a>> {
        let mut check = check_of(&self.node(check)?)?.clone();
        self.node(verb)?.text()?.clone_into(&mut check.verb);
        if check.path.is_empty() && check.resource.is_empty() {
            return Err(failure("check needs a resource or a path"));
        }

        self.meter.charge(CHECK_COST)?;
        let decision = self.host()?.authorize(&check)?;
        Ok(Opaque::Decision(decision).into())
    }
}
