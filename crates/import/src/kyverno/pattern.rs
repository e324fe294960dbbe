//! `validate.pattern`: whether an object has the shape of an example.

use std::{cmp::Reverse, collections::BTreeMap};

use serde_json::{Value, json};

use super::{
    anchor::Anchor,
    scalar,
    values::{Scope, Shape, Term, substitute},
};
use crate::{
    cel::{self, Cel, literal},
    constraints::{has_wildcard, matches_wildcard},
    node::{Node, Result},
};

/// A pattern passes, fails, or is skipped because an anchor's condition is not met.
#[derive(Clone)]
pub(super) struct Outcome {
    pub passes: Cel,
    /// It is `None` if the pattern cannot be skipped.
    passes_or_skips: Option<Cel>,
}

impl Outcome {
    fn plain(passes: Cel) -> Self {
        Self {
            passes,
            passes_or_skips: None,
        }
    }

    fn condition(passes: Cel) -> Self {
        Self {
            passes,
            passes_or_skips: Some(literal(true)),
        }
    }

    pub fn is_allowed(&self) -> Cel {
        self.passes_or_skips
            .as_ref()
            .unwrap_or(&self.passes)
            .clone()
    }

    fn map(self, change: impl Fn(Cel) -> Cel) -> Self {
        Self {
            passes_or_skips: self.passes_or_skips.map(&change),
            passes: change(self.passes),
        }
    }

    /// No part may fail. The whole is skipped only if all of them are.
    fn together(parts: &[Self]) -> Self {
        let none_fails = cel::all(parts.iter().map(Self::is_allowed));
        if parts.iter().any(|part| part.passes_or_skips.is_none()) {
            return Self::plain(none_fails);
        }

        let one_passes = cel::any(parts.iter().map(|part| part.passes.clone()));
        Self {
            passes: cel::all([none_fails.clone(), one_passes]),
            passes_or_skips: Some(none_fails),
        }
    }

    /// The first part that does not pass decides.
    fn then(self, next: Self) -> Self {
        let passes_or_skips = match (&self.passes_or_skips, &next.passes_or_skips) {
            (None, None) => None,
            (None, Some(rest)) => Some(cel::all([self.passes.clone(), rest.clone()])),
            (Some(first), _) => {
                let rest = cel::any([self.passes.not(), next.is_allowed()]);
                Some(cel::all([first.clone(), rest]))
            }
        };
        Self {
            passes: cel::all([self.passes, next.passes]),
            passes_or_skips,
        }
    }
}

/// One pattern must pass, unless all are skipped.
pub(super) fn any_is_allowed(outcomes: &[Outcome]) -> Cel {
    let one_passes = cel::any(outcomes.iter().map(|outcome| outcome.passes.clone()));
    if outcomes
        .iter()
        .any(|outcome| outcome.passes_or_skips.is_none())
    {
        return one_passes;
    }
    cel::any([
        one_passes,
        cel::all(outcomes.iter().map(Outcome::is_allowed)),
    ])
}

pub(super) fn check<'a>(pattern: &Node<'_>, term: &Term<'a>, scope: &Scope<'a>) -> Result<Outcome> {
    let is_present = term.is_present();
    let outcome = match (pattern.value, &term.shape) {
        (Value::Object(_), Shape::Any | Shape::Map(_) | Shape::Object(..)) => {
            check_map(pattern, &term.present(), scope)?
        }
        (Value::Array(_), Shape::Any | Shape::List(_)) => {
            check_list(pattern, &term.present(), scope)?
        }
        (Value::Object(_) | Value::Array(_), _) => Outcome::plain(literal(false)),
        (leaf, _) => {
            let passes = scalar::matches(leaf, term, scope).map_err(|why| pattern.fault(why))?;
            return Ok(Outcome::plain(passes));
        }
    };
    Ok(outcome.map(|rest| cel::all([is_present.clone(), rest])))
}

/// The steps in which Kyverno reads the keys of a map. The first that does not pass decides.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Stage<'k> {
    Condition,
    /// The other anchors, apart from the global one. They are judged together.
    Anchored,
    /// The global anchor and the keys with an anchor below them, from the last key to the first.
    AboveAnchor(Reverse<&'k str>),
    Plain,
}

impl<'k> Stage<'k> {
    fn of(written: &'k str, pattern: &Value) -> Self {
        match Anchor::of(written).0 {
            Some(Anchor::Condition) => Self::Condition,
            Some(Anchor::Global) => Self::AboveAnchor(Reverse(written)),
            Some(_) => Self::Anchored,
            None if Anchor::any_is_within(pattern) => Self::AboveAnchor(Reverse(written)),
            None => Self::Plain,
        }
    }
}

fn check_map<'a>(pattern: &Node<'_>, map: &Term<'a>, scope: &Scope<'a>) -> Result<Outcome> {
    let has_patterns_for_keys = ["labels", "annotations"].contains(&&*map.label);
    let mut stages = BTreeMap::<Stage<'_>, Vec<Outcome>>::new();

    for (written, child) in pattern.entries()? {
        let (anchor, key) = Anchor::of(written);
        let outcome = if has_patterns_for_keys && has_wildcard(key) && !key.contains("{{") {
            check_wild_entry(anchor, key, &child, map, scope)?
        } else {
            check_entry(anchor, &child, &entry_of(map, key, &child, scope)?, scope)?
        };
        stages
            .entry(Stage::of(written, child.value))
            .or_default()
            .push(outcome);
    }

    let in_order = stages
        .into_iter()
        .flat_map(|(stage, outcomes)| match stage {
            Stage::Anchored => vec![Outcome::together(&outcomes)],
            _ => outcomes,
        });
    Ok(
        in_order.rfold(Outcome::plain(literal(true)), |rest, first| {
            first.then(rest)
        }),
    )
}

/// The entry at a key, which may have variables.
pub(super) fn entry_of<'a>(
    map: &Term<'a>,
    key: &str,
    origin: &Node<'_>,
    scope: &Scope<'a>,
) -> Result<Term<'a>> {
    let computed = substitute(key, scope)
        .map_err(|why| origin.fault(why))?
        .as_text();
    Ok(match computed.text() {
        Some(constant) => map.field(constant),
        None => map.member(computed, map.shape.entry(key)),
    })
}

fn check_entry<'a>(
    anchor: Option<Anchor>,
    pattern: &Node<'_>,
    entry: &Term<'a>,
    scope: &Scope<'a>,
) -> Result<Outcome> {
    let is_present = entry.is_present();
    let if_present = || check(pattern, &entry.present(), scope);

    Ok(match anchor {
        None if pattern.value == "*" => Outcome::plain(is_present),
        None => check(pattern, entry, scope)?,
        Some(Anchor::Negation) => Outcome::plain(is_present.not()),
        Some(Anchor::IfPresent) => if_present()?.map(|rest| cel::any([is_present.not(), rest])),
        Some(Anchor::Condition) => Outcome::condition(cel::all([is_present, if_present()?.passes])),
        Some(Anchor::Global) => {
            Outcome::condition(cel::any([is_present.not(), if_present()?.passes]))
        }
        Some(Anchor::Existence) => {
            let mut each_exists = Vec::new();
            for wanted in pattern.items()? {
                each_exists.push(scope.variables.with(&entry.label, |item| {
                    let outcome = check(&wanted, &entry.item(item), scope)?;
                    Ok(entry.value.each("exists", item, outcome.passes))
                })?);
            }
            Outcome::plain(cel::any([is_present.not(), cel::all(each_exists)]))
        }
        Some(Anchor::AddIfAbsent) => return pattern.refuse("+() is only for patches; remove it"),
    })
}

/// Kyverno picks one of the keys that match, at random. Here they all count.
fn check_wild_entry<'a>(
    anchor: Option<Anchor>,
    key_pattern: &str,
    pattern: &Node<'_>,
    map: &Term<'a>,
    scope: &Scope<'a>,
) -> Result<Outcome> {
    scope.variables.with("keys", |key| {
        let keys = map.or_default(literal(json!({})));
        let is_meant = matches_wildcard(key, key_pattern);
        let exists = keys.each("exists", key, is_meant.clone());
        if anchor == Some(Anchor::Negation) {
            return Ok(Outcome::plain(exists.not()));
        }

        let value = Term::new(map.value.member(key.clone(), false), Shape::Text);
        let passes = check(pattern, &value, scope)?.passes;
        let all_pass = keys.each("all", key, cel::any([is_meant.not(), passes.clone()]));
        Ok(match anchor {
            None => Outcome::plain(cel::all([exists, all_pass])),
            Some(Anchor::IfPresent) => Outcome::plain(all_pass),
            Some(Anchor::Condition) => {
                Outcome::condition(keys.each("exists", key, cel::all([is_meant, passes])))
            }
            _ => return pattern.refuse("this anchor cannot have a wildcard; name the key"),
        })
    })
}

/// An item whose condition is not met is passed over. If all are, the list is skipped.
fn check_list<'a>(pattern: &Node<'_>, list: &Term<'a>, scope: &Scope<'a>) -> Result<Outcome> {
    let items = pattern.items()?;
    let Some(first) = items.first() else {
        return pattern.refuse("an empty list matches nothing; use X() to forbid the field");
    };
    if first.value.is_array() {
        return pattern.refuse("a list of lists is not translated; write the rule in CEL");
    }

    // Kyverno reads only the first item of a pattern's list.
    scope.variables.with(&list.label, |item| {
        let outcome = check(first, &list.item(item), scope)?;
        let all_are_allowed = list.value.each("all", item, outcome.is_allowed());
        if outcome.passes_or_skips.is_none() {
            return Ok(Outcome::plain(all_are_allowed));
        }

        let is_empty = list.value.binary("==", cel::empty_list());
        let one_passes = cel::any([is_empty, list.value.each("exists", item, outcome.passes)]);
        Ok(Outcome {
            passes: cel::all([all_are_allowed.clone(), one_passes]),
            passes_or_skips: Some(all_are_allowed),
        })
    })
}
