//! IP addresses and CIDR ranges.

use std::net::IpAddr;

use ipnet::IpNet;

use super::{Declaration, global, method};
use crate::{
    meter::{Result, failure, no_overload},
    value::{Opaque, Val},
};

pub(super) const FUNCTIONS: &[Declaration] = &[
    global("ip", 1..=1, |_, args| {
        Ok(Opaque::Ip(parse_ip(args[0].text()?)?).into())
    }),
    global("isIP", 1..=1, |_, args| {
        Ok(parse_ip(args[0].text()?).is_ok().into())
    }),
    global("ip.isCanonical", 1..=1, |_, args| {
        let text = args[0].text()?;
        Ok((parse_ip(text)?.to_string() == text).into())
    }),
    method("family", 1..=1, |_, args| {
        Ok(Val::Int(if ip(&args[0])?.is_ipv4() { 4 } else { 6 }))
    }),
    method("isUnspecified", 1..=1, |_, args| {
        Ok(ip(&args[0])?.is_unspecified().into())
    }),
    method("isLoopback", 1..=1, |_, args| {
        Ok(ip(&args[0])?.is_loopback().into())
    }),
    method("isLinkLocalUnicast", 1..=1, |_, args| {
        Ok(is_link_local(ip(&args[0])?).into())
    }),
    method("isLinkLocalMulticast", 1..=1, |_, args| {
        Ok(Val::Bool(match ip(&args[0])? {
            IpAddr::V4(address) => address.octets().starts_with(&[224, 0, 0]),
            IpAddr::V6(address) => address.segments()[0] & 0xff0f == 0xff02,
        }))
    }),
    method("isGlobalUnicast", 1..=1, |_, args| {
        let address = ip(&args[0])?;
        let special = address.is_unspecified() || address.is_loopback() || address.is_multicast();
        let is_broadcast = address == IpAddr::from([255; 4]);
        Ok((!special && !is_broadcast && !is_link_local(address)).into())
    }),
    global("cidr", 1..=1, |_, args| {
        Ok(Opaque::Cidr(parse_cidr(args[0].text()?)?).into())
    }),
    global("isCIDR", 1..=1, |_, args| {
        Ok(parse_cidr(args[0].text()?).is_ok().into())
    }),
    method("ip", 1..=1, |_, args| {
        Ok(Opaque::Ip(cidr(&args[0])?.addr()).into())
    }),
    method("masked", 1..=1, |_, args| {
        Ok(Opaque::Cidr(cidr(&args[0])?.trunc()).into())
    }),
    method("prefixLength", 1..=1, |_, args| {
        Ok(Val::Int(cidr(&args[0])?.prefix_len().into()))
    }),
    method("containsIP", 2..=2, |_, args| {
        let network = cidr(&args[0])?;
        let address = match args[1].as_str() {
            Some(text) => parse_ip(text)?,
            None => ip(&args[1])?,
        };
        Ok(network.contains(&address).into())
    }),
    method("containsCIDR", 2..=2, |_, args| {
        let network = cidr(&args[0])?;
        let subnet = match args[1].as_str() {
            Some(text) => parse_cidr(text)?,
            None => cidr(&args[1])?,
        };
        Ok(network.contains(&subnet).into())
    }),
];

fn ip(value: &Val<'_>) -> Result<IpAddr> {
    if let Opaque::Ip(address) = value.opaque()? {
        Ok(*address)
    } else {
        no_overload()
    }
}

fn cidr(value: &Val<'_>) -> Result<IpNet> {
    if let Opaque::Cidr(network) = value.opaque()? {
        Ok(*network)
    } else {
        no_overload()
    }
}

fn is_link_local(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    }
}

/// Kubernetes refuses zones, leading zeros and IPv4-mapped addresses.
fn parse_ip(text: &str) -> Result<IpAddr> {
    match text.parse::<IpAddr>() {
        Ok(address) if address.to_canonical() == address => Ok(address),
        _ => Err(failure(format_args!("{text:.64} is not an IP address"))),
    }
}

fn parse_cidr(text: &str) -> Result<IpNet> {
    let invalid = || failure(format_args!("{text:.64} is not a CIDR range"));
    let (address, length) = text.split_once('/').ok_or_else(invalid)?;

    // Rust reads a length with a sign or leading zeros, which Kubernetes refuses.
    let bits: u8 = length.parse().map_err(|_| invalid())?;
    if bits.to_string() != length {
        return Err(invalid());
    }

    let address = parse_ip(address).map_err(|_| invalid())?;
    IpNet::new(address, bits).map_err(|_| invalid())
}
