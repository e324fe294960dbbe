//! The functions of URLs.

use std::collections::BTreeMap;

use super::{Declaration, global, method, scan};
use crate::{
    meter::{Meter, Result, failure, no_overload},
    url::{Url, unescape},
    value::{Entries, Key, Opaque, Text, Val},
};

pub(super) const FUNCTIONS: &[Declaration] = &[
    global("url", 1..=1, |meter, args| {
        let url = Url::parse(scan(meter, &args[0])?).ok_or_else(|| failure("not a URL"))?;
        Ok(Opaque::Url(url).into())
    }),
    global("isURL", 1..=1, |meter, args| {
        Ok(Url::parse(scan(meter, &args[0])?).is_some().into())
    }),
    method("getScheme", 1..=1, |meter, args| {
        Ok(url(meter, args)?.scheme.clone().into())
    }),
    method("getHost", 1..=1, |meter, args| {
        Ok(url(meter, args)?.host.clone().into())
    }),
    method("getHostname", 1..=1, |meter, args| {
        Ok(url(meter, args)?.hostname().to_owned().into())
    }),
    method("getPort", 1..=1, |meter, args| {
        Ok(url(meter, args)?.port().to_owned().into())
    }),
    method("getEscapedPath", 1..=1, |meter, args| {
        Ok(url(meter, args)?.escaped_path().into())
    }),
    method("getQuery", 1..=1, get_query),
];

/// Returns the receiver, after charging for one pass over it.
fn url<'v>(meter: &mut Meter, args: &'v [Val<'_>]) -> Result<&'v Url> {
    let Opaque::Url(url) = args[0].opaque()? else {
        return no_overload();
    };

    meter.charge_bytes(url.byte_count())?;
    Ok(url)
}

/// As in Go, a pair that has a semicolon or a bad escape is left out.
fn get_query<'a>(meter: &mut Meter, args: &[Val<'a>]) -> Result<Val<'a>> {
    let decode = |part: &str| unescape(&part.replace('+', " "));

    let mut values_by_key = BTreeMap::<String, Vec<String>>::new();
    for pair in url(meter, args)?.query.split('&') {
        if pair.is_empty() || pair.contains(';') {
            continue;
        }

        meter.charge(1)?;
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        if let (Some(key), Some(value)) = (decode(key), decode(value)) {
            values_by_key.entry(key).or_default().push(value);
        }
    }

    let entries: Entries<'a> = values_by_key
        .into_iter()
        .map(|(key, values)| (Key::Text(Text::Shared(key.into())), Val::from_iter(values)))
        .collect();
    Ok(entries.into())
}
