//! URLs, read as Go reads a request URI. The `url` crate follows browsers, which normalise hosts,
//! drop default ports and refuse bare paths, so its answers would differ from Kubernetes'.

#[derive(Debug, Default, PartialEq)]
pub struct Url {
    pub(crate) scheme: String,
    /// The host includes the port, and the brackets of an IPv6 address.
    pub(crate) host: String,
    path: String,
    pub(crate) query: String,
}

impl Url {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        if text.contains(|c: char| c.is_ascii_control()) {
            return None;
        }

        let (scheme, rest) = match text.split_once(':') {
            Some((scheme, rest)) if is_scheme(scheme) => (scheme, rest),
            _ => ("", text),
        };
        let (rest, _fragment) = rest.split_once('#').unwrap_or((rest, ""));
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let mut url = Self {
            scheme: scheme.to_ascii_lowercase(),
            query: query.to_owned(),
            ..Self::default()
        };

        // Only `*` and opaque URLs, such as `mailto:me`, may lack both a host and a path.
        if !rest.starts_with('/') {
            return (!scheme.is_empty() || text == "*").then_some(url);
        }

        let (authority, path) = match rest.strip_prefix("//") {
            Some(after) => after.split_at(after.find('/').unwrap_or(after.len())),
            None => ("", rest),
        };
        let (user, host) = authority.rsplit_once('@').unwrap_or(("", authority));
        if !is_user(user) || !is_host(host) || unescape(path).is_none() {
            return None;
        }

        url.host = unescape(host)?;
        url.path = path.to_owned();
        Some(url)
    }

    pub(crate) fn byte_count(&self) -> usize {
        self.scheme.len() + self.host.len() + self.path.len() + self.query.len()
    }

    pub(crate) fn hostname(&self) -> &str {
        let (name, _) = split_port(&self.host);
        name.trim_matches(['[', ']'])
    }

    pub(crate) fn port(&self) -> &str {
        let (_, port) = split_port(&self.host);
        port
    }

    /// A path that is validly escaped stays as written; any other is escaped afresh.
    pub(crate) fn escaped_path(&self) -> String {
        if self.path.chars().all(|c| is_plain(c, "/@[]%")) {
            return self.path.clone();
        }

        let escape = |byte: u8| match char::from(byte) {
            c if is_plain(c, "/@") && !"!'()*".contains(c) => c.to_string(),
            _ => format!("%{byte:02X}"),
        };
        let unescaped = unescape(&self.path).unwrap_or_default();
        unescaped.bytes().map(escape).collect()
    }
}

fn is_scheme(scheme: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "+-.".contains(c);
    scheme.starts_with(|c: char| c.is_ascii_alphabetic()) && scheme.chars().all(is_allowed)
}

fn is_user(user: &str) -> bool {
    user.chars().all(|c| is_plain(c, "%@"))
}

fn is_host(host: &str) -> bool {
    let (name, port) = split_port(host);
    let is_allowed = |c: char| !c.is_ascii() || is_plain(c, "[]<>\"%");
    let brackets_match = host.starts_with('[') == name.ends_with(']');

    host.chars().all(is_allowed) && brackets_match && port.chars().all(|c| c.is_ascii_digit())
}

/// A colon inside the brackets of an IPv6 address starts no port.
fn split_port(host: &str) -> (&str, &str) {
    match host.rsplit_once(':') {
        Some((name, port)) if !port.contains(']') => (name, port),
        _ => (host, ""),
    }
}

/// Whether the character needs no escape in any part of a URL, or is one of `others`.
fn is_plain(c: char, others: &str) -> bool {
    c.is_ascii_alphanumeric() || "-._~!$&'()*+,;=:".contains(c) || others.contains(c)
}

pub(crate) fn unescape(text: &str) -> Option<String> {
    let mut pieces = text.split('%');
    let mut bytes = pieces.next()?.as_bytes().to_vec();

    for piece in pieces {
        let (hex, rest) = piece.split_at_checked(2)?;
        // `from_str_radix` would take a sign.
        if hex.starts_with('+') {
            return None;
        }
        bytes.push(u8::from_str_radix(hex, 16).ok()?);
        bytes.extend(rest.bytes());
    }

    Some(String::from_utf8_lossy(&bytes).into_owned())
}
