//! URLs, read as Go reads a request URI. The `url` crate follows browsers, which normalise hosts,
//! drop default ports and refuse bare paths, so its answers would differ from Kubernetes'.

use std::collections::BTreeMap;

use super::{Declaration, global, method, scan};
use crate::{
    meter::{Meter, Result, failure, no_overload},
    value::{Entries, Key, Opaque, Text, Val},
};

#[derive(Debug, Default, PartialEq)]
pub struct Url {
    scheme: String,
    host: String,
    path: String,
    query: String,
}

pub(super) const FUNCTIONS: &[Declaration] = &[
    global("url", 1..=1, |meter, args| {
        Ok(
            Opaque::Url(Url::parse(scan(meter, &args[0])?).ok_or_else(|| failure("not a URL"))?)
                .into(),
        )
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
        Ok(split_port(&url(meter, args)?.host)
            .0
            .trim_matches(['[', ']'])
            .to_owned()
            .into())
    }),
    method("getPort", 1..=1, |meter, args| {
        Ok(split_port(&url(meter, args)?.host).1.to_owned().into())
    }),
    method("getEscapedPath", 1..=1, |meter, args| {
        Ok(escape_path(&url(meter, args)?.path).into())
    }),
    method("getQuery", 1..=1, |meter, args| {
        let mut values = BTreeMap::<String, Vec<String>>::new();
        for pair in url(meter, args)?
            .query
            .split('&')
            .filter(|pair| !pair.is_empty() && !pair.contains(';'))
        {
            meter.charge(1)?;
            let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
            if let [Some(key), Some(value)] =
                [key, value].map(|part| unescape(&part.replace('+', " ")))
            {
                values.entry(key).or_default().push(value);
            }
        }
        let entry = |(key, list): (String, Vec<String>)| {
            (Key::Text(Text::Shared(key.into())), Val::from_iter(list))
        };
        Ok(values
            .into_iter()
            .map(entry)
            .collect::<Entries<'_>>()
            .into())
    }),
];

fn url<'v>(meter: &mut Meter, args: &'v [Val<'_>]) -> Result<&'v Url> {
    let Opaque::Url(url) = args[0].opaque()? else {
        return no_overload();
    };
    meter
        .charge_bytes(url.scheme.len() + url.host.len() + url.path.len() + url.query.len())
        .map(|()| url)
}

fn split_port(host: &str) -> (&str, &str) {
    host.rsplit_once(':')
        .filter(|(_, port)| !port.contains(']'))
        .unwrap_or((host, ""))
}

fn is_plain(c: char, others: &str) -> bool {
    c.is_ascii_alphanumeric() || "-._~!$&'()*+,;=:".contains(c) || others.contains(c)
}

fn unescape(text: &str) -> Option<String> {
    let mut pieces = text.split('%');
    let mut bytes = pieces.next()?.as_bytes().to_vec();
    for piece in pieces {
        let (hex, rest) = piece
            .split_at_checked(2)
            .filter(|(hex, _)| !hex.starts_with('+'))?;
        bytes.push(u8::from_str_radix(hex, 16).ok()?);
        bytes.extend(rest.bytes());
    }
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// A path that is validly escaped stays as written; any other is escaped afresh.
fn escape_path(path: &str) -> String {
    if path.chars().all(|c| is_plain(c, "/@[]%")) {
        return path.to_owned();
    }
    let escape = |byte: u8| match char::from(byte) {
        c if is_plain(c, "/@") && !"!'()*".contains(c) => c.to_string(),
        _ => format!("%{byte:02X}"),
    };
    unescape(path)
        .unwrap_or_default()
        .bytes()
        .map(escape)
        .collect()
}

impl Url {
    pub(super) fn parse(text: &str) -> Option<Self> {
        if text.contains(|c: char| c.is_ascii_control()) {
            return None;
        }
        let is_scheme = |scheme: &str| {
            scheme.starts_with(|c: char| c.is_ascii_alphabetic())
                && scheme
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
        };
        let (scheme, rest) = text
            .split_once(':')
            .filter(|(scheme, _)| is_scheme(scheme))
            .unwrap_or(("", text));
        let rest = rest.split_once('#').map_or(rest, |(before, _)| before);
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let mut url = Self {
            scheme: scheme.to_ascii_lowercase(),
            query: query.to_owned(),
            ..Self::default()
        };
        if !rest.starts_with('/') {
            return (!scheme.is_empty() || text == "*").then_some(url);
        }
        let (authority, path) = match rest.strip_prefix("//") {
            Some(after) => after.split_at(after.find('/').unwrap_or(after.len())),
            None => ("", rest),
        };
        let (user, host) = authority.rsplit_once('@').unwrap_or(("", authority));
        let valid = user.chars().all(|c| is_plain(c, "%@"))
            && host
                .chars()
                .all(|c| !c.is_ascii() || is_plain(c, "[]<>\"%"))
            && host.starts_with('[') == split_port(host).0.ends_with(']')
            && split_port(host).1.chars().all(|c| c.is_ascii_digit());
        unescape(path)?;
        (url.host, url.path) = (unescape(host)?, path.to_owned());
        valid.then_some(url)
    }
}
