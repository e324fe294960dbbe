//! The methods that build an `authorizer` check, and those that read its decision. `check` itself
//! needs the host, so it is in the evaluator.

use super::{Declaration, method, scan};
use crate::{
    host::{AccessCheck, AccessDecision, ServiceAccount},
    meter::{Meter, Result, failure, no_overload},
    value::{Opaque, Val},
};

pub(super) const FUNCTIONS: &[Declaration] = &[
    method("serviceAccount", 3..=3, |meter, args| {
        let account = ServiceAccount {
            namespace: scan(meter, &args[1])?.to_owned(),
            name: scan(meter, &args[2])?.to_owned(),
        };
        let mut check = check_of(&args[0])?.clone();
        check.service_account = Some(account);
        Ok(Opaque::Check(Box::new(check)).into())
    }),
    method("path", 2..=2, |meter, args| {
        refuse_empty("path", &args[1])?;
        set(meter, args, |check| &mut check.path)
    }),
    method("group", 2..=2, |meter, args| {
        set(meter, args, |check| &mut check.group)
    }),
    method("resource", 2..=2, |meter, args| {
        refuse_empty("resource", &args[1])?;
        set(meter, args, |check| &mut check.resource)
    }),
    method("subresource", 2..=2, |meter, args| {
        set(meter, args, |check| &mut check.subresource)
    }),
    method("namespace", 2..=2, |meter, args| {
        set(meter, args, |check| &mut check.namespace)
    }),
    method("name", 2..=2, |meter, args| {
        set(meter, args, |check| &mut check.name)
    }),
    method("fieldSelector", 2..=2, |meter, args| {
        set(meter, args, |check| &mut check.field_selector)
    }),
    method("labelSelector", 2..=2, |meter, args| {
        set(meter, args, |check| &mut check.label_selector)
    }),
    method("allowed", 1..=1, |_, args| {
        Ok(decision(&args[0])?.is_allowed.into())
    }),
    method("reason", 1..=1, |_, args| {
        Ok(decision(&args[0])?.reason.clone().into())
    }),
    method("errored", 1..=1, |_, args| {
        Ok((!decision(&args[0])?.error.is_empty()).into())
    }),
    method("error", 1..=1, |_, args| {
        Ok(decision(&args[0])?.error.clone().into())
    }),
];

/// No real name or selector is this long, and each method copies the check.
const MAX_TEXT_BYTES: usize = 4096;

pub(crate) fn check_of<'v>(value: &'v Val<'_>) -> Result<&'v AccessCheck> {
    match value.opaque()? {
        Opaque::Check(check) => Ok(check),
        _ => no_overload(),
    }
}

/// `authorizer.requestResource`, given the request.
pub(crate) fn request_resource<'a>(_: &mut Meter, args: &[Val<'a>]) -> Result<Val<'a>> {
    let text = |path: &[&'static str]| {
        let value = path
            .iter()
            .try_fold(args[0].clone(), |parent, key| match parent {
                Val::Map(map) => map.get(&Val::from(*key)),
                _ => None,
            });
        value
            .as_ref()
            .and_then(Val::as_str)
            .unwrap_or_default()
            .to_owned()
    };

    let check = AccessCheck {
        group: text(&["resource", "group"]),
        resource: text(&["resource", "resource"]),
        subresource: text(&["subResource"]),
        namespace: text(&["namespace"]),
        name: text(&["name"]),
        ..AccessCheck::default()
    };
    Ok(Opaque::Check(Box::new(check)).into())
}

fn set<'a>(
    meter: &mut Meter,
    args: &[Val<'a>],
    field: fn(&mut AccessCheck) -> &mut String,
) -> Result<Val<'a>> {
    let text = scan(meter, &args[1])?;
    if text.len() > MAX_TEXT_BYTES {
        return Err(failure(format_args!(
            "an argument of authorizer is longer than {MAX_TEXT_BYTES} bytes"
        )));
    }

    let mut check = check_of(&args[0])?.clone();
    text.clone_into(field(&mut check));
    Ok(Opaque::Check(Box::new(check)).into())
}

fn refuse_empty(what: &str, value: &Val<'_>) -> Result<()> {
    if value.text()?.trim().is_empty() {
        return Err(failure(format_args!("{what} must not be empty")));
    }
    Ok(())
}

fn decision<'v>(value: &'v Val<'_>) -> Result<&'v AccessDecision> {
    match value.opaque()? {
        Opaque::Decision(decision) => Ok(decision),
        _ => no_overload(),
    }
}
