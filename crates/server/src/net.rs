//! Listening sockets.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use anyhow::Context;
use tokio::net::TcpListener;

/// Listens on `address`, or else on every address of both families.
pub async fn listen(address: Option<IpAddr>, port: u16) -> anyhow::Result<TcpListener> {
    let preferred = address.unwrap_or(Ipv6Addr::UNSPECIFIED.into());
    let mut bound = TcpListener::bind((preferred, port)).await;
    if bound.is_err() && address.is_none() {
        // The host may have no IPv6.
        bound = TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).await;
    }

    bound.with_context(|| {
        format!("cannot listen on port {port}; choose another port or --bind-address")
    })
}
