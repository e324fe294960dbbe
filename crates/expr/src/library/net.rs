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
        Ok((parse_ip(args[0].text()?)?.to_string() == args[0].text()?).into())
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
        Ok((!special && !is_link_local(address) && address != IpAddr::from([255; 4])).into())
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
        Ok(cidr(&args[0])?
            .contains(&args[1].as_str().map_or_else(|| ip(&args[1]), parse_ip)?)
            .into())
    }),
    method("containsCIDR", 2..=2, |_, args| {
        Ok(cidr(&args[0])?
            .contains(
                &args[1]
                    .as_str()
                    .map_or_else(|| cidr(&args[1]), parse_cidr)?,
            )
            .into())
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
    let address = text
        .parse()
        .ok()
        .filter(|address: &IpAddr| address.to_canonical() == *address);
    address.ok_or_else(|| failure(format_args!("{text:.64} is not an IP address")))
}

fn parse_cidr(text: &str) -> Result<IpNet> {
    let parse = || {
        let (address, length) = text.split_once('/')?;
        let bits = length
            .parse()
            .ok()
            .filter(|bits: &u8| bits.to_string() == length)?;
        IpNet::new(parse_ip(address).ok()?, bits).ok()
    };
    parse().ok_or_else(|| failure(format_args!("{text:.64} is not a CIDR range")))
}
