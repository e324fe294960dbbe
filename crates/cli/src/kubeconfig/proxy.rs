//! Which proxy the environment names for a server, by the rules of kubectl.

use std::{env, net::IpAddr};

use http::Uri;
use ipnet::IpNet;

pub fn for_server(server: &Uri) -> Option<String> {
    let no_proxy = variable("NO_PROXY").unwrap_or_default();
    if is_direct(server, &no_proxy) {
        None
    } else if server.scheme_str() == Some("http") {
        variable("HTTP_PROXY")
    } else {
        variable("HTTPS_PROXY")
    }
}

/// Falls back on the name in lower case. An empty variable counts as unset.
fn variable(name: &str) -> Option<String> {
    [name.to_owned(), name.to_lowercase()]
        .into_iter()
        .flat_map(env::var)
        .find(|value| !value.is_empty())
}

fn is_direct(server: &Uri, no_proxy: &str) -> bool {
    let host = server.host().unwrap_or_default().to_lowercase();
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>().ok();
    let usual_port = if server.scheme_str() == Some("http") {
        80
    } else {
        443
    };
    let port = format!(":{}", server.port_u16().unwrap_or(usual_port));

    if host == "localhost" || address.is_some_and(|address| address.is_loopback()) {
        return true;
    }

    let covers = |entry: &str| {
        // A network has no port, so `10.0.0.0/8:443` covers nothing.
        if let Ok(network) = entry.parse::<IpNet>() {
            return address.is_some_and(|address| network.contains(&address));
        }

        let without_port = entry.strip_suffix(&port).unwrap_or(entry);
        match address {
            Some(address) => without_port.trim_matches(['[', ']']).parse() == Ok(address),
            None => covers_name(without_port, &host),
        }
    };
    no_proxy
        .to_lowercase()
        .split(',')
        .map(str::trim)
        .any(|entry| entry == "*" || covers(entry))
}

/// A domain covers itself and all below it. With a leading `.` or `*.`, it covers only those below.
fn covers_name(entry: &str, host: &str) -> bool {
    match entry.strip_prefix("*.").or(entry.strip_prefix('.')) {
        Some(parent) => host.ends_with(&format!(".{parent}")),
        None => host == entry || host.ends_with(&format!(".{entry}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_takes_names_networks_and_ports_and_passes_over_what_it_cannot_read() {
        for (server, no_proxy, expected) in [
            ("https://[::1]:6443", "", true),
            ("https://api.corp.example", "169.254/16,,CORP.example", true),
            ("https://corp.example", ".corp.example", false),
            ("https://api.corp.example", "*.corp.example:443", true),
            ("https://notcorp.example", "corp.example,", false),
            ("https://192.0.2.1:6443", "192.0.2.1:6443", true),
            ("https://192.0.2.1:6443", "192.0.2.1:443", false),
            ("https://192.0.2.1", "192.0.2.0/24", true),
            ("https://192.0.2.1", "*", true),
        ] {
            assert_eq!(
                is_direct(&server.parse().unwrap(), no_proxy),
                expected,
                "{server}, {no_proxy}"
            );
        }
    }
}
