//! Listening sockets.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use anyhow::Context;
use tokio::net::TcpListener;

/// Listens on `address`, or else on every address of both families.
pub async fn listen(address: Option<IpAddr>, port: u16) -> anyhow::Result<TcpListener> {
    let bound =
        match TcpListener::bind((address.unwrap_or(Ipv6Addr::UNSPECIFIED.into()), port)).await {
            // The host may have no IPv6.
            Err(_) if address.is_none() => TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).await,
            bound => bound,
        };
    bound.with_context(|| {
        format!("cannot listen on port {port}; choose another port or --bind-address")
    })
}
