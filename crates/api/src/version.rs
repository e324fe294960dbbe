//! The versions of Kubernetes, and what each has changed for Windlass.

use std::{fmt, str::FromStr};

use serde_json::Value;

use crate::json::Lenient;

/// A minor version of Kubernetes 1. The default is the newest that is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct KubeVersion(u32);

/// What a version does by default, and the one before it does not.
///
/// A field that only a feature gate lets into an object is not here: it is heeded wherever it is
/// set. Nor is Pod Security, whose controls each name their versions.
#[derive(Clone, Copy, Debug)]
pub enum Behavior {
    /// A pod that waits to be bound names its node in `status.nominatedNodeName`.
    NominateWhileBinding,
    /// A pool of devices that lacks some of its slices is not used.
    SkipIncompletePools,
    /// DynamicResources scores nodes by the alternatives of `firstAvailable` that they give.
    ScoreAlternatives,
    /// For an extended resource, an init container gets the devices of later containers.
    InitContainersShareDevices,
    /// Every DeviceClass supplies an extended resource of its own name.
    ImplicitDeviceResources,
    /// A node must declare the features that a pod needs.
    DeclaredFeatures,
    /// BalancedAllocation scores what a pod does to a node's balance, and not the balance that
    /// results.
    BalanceByChange,
    /// ImageLocality counts the bytes of image volumes.
    ImageVolumesScore,
    /// An image volume also raises the size at which ImageLocality gives its highest score.
    ImageVolumesScale,
    /// VolumeBinding scores nodes by their storage capacity.
    StorageCapacityScoring,
    /// A pod that is being resized holds the largest of three sums, and not the sum of the
    /// largest amounts.
    LargestOfSums,
    /// Pod-level resources are defaulted after the mutating webhooks, limits too.
    LatePodDefaults,
    /// The condition of a pod that preempts says where.
    PreemptionSaysWhere,
}

impl Behavior {
    fn since(self) -> u32 {
        match self {
            Self::NominateWhileBinding
            | Self::SkipIncompletePools
            | Self::ScoreAlternatives
            | Self::InitContainersShareDevices => 35,
            Self::ImplicitDeviceResources
            | Self::DeclaredFeatures
            | Self::BalanceByChange
            | Self::ImageVolumesScore => 36,
            Self::ImageVolumesScale
            | Self::StorageCapacityScoring
            | Self::LargestOfSums
            | Self::LatePodDefaults
            | Self::PreemptionSaysWhere => 37,
        }
    }
}

impl KubeVersion {
    pub const OLDEST: Self = Self(33);
    pub const NEWEST: Self = Self(37);

    pub const fn new(minor: u32) -> Self {
        Self(minor)
    }

    /// Reads the API server's `/version`. A server that emulates an older version counts as that
    /// version.
    pub fn of_server(info: &Value) -> Option<Self> {
        for field in ["emulationMinor", "minor"] {
            if let Ok(minor) = info[field].text().trim_end_matches('+').parse() {
                return Some(Self(minor));
            }
        }
        info["gitVersion"].text().parse().ok()
    }

    pub fn minor(self) -> u32 {
        self.0
    }

    pub fn has(self, behavior: Behavior) -> bool {
        self.0 >= behavior.since()
    }

    /// What to tell the user of a version outside the known ones.
    pub fn caveat(self) -> Option<String> {
        let nearest = self.clamp(Self::OLDEST, Self::NEWEST);
        if self == nearest {
            return None;
        }

        let side = if self > nearest { "newer" } else { "older" };
        Some(format!(
            "Kubernetes {self} is {side} than this Windlass knows, \
             which gives the answers of {nearest}"
        ))
    }
}

impl Default for KubeVersion {
    fn default() -> Self {
        Self::NEWEST
    }
}

impl fmt::Display for KubeVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "1.{}", self.0)
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{0:?} is no supported version; give {oldest} or later, such as {newest}",
    oldest = KubeVersion::OLDEST,
    newest = KubeVersion::NEWEST
)]
pub struct UnsupportedVersion(String);

impl FromStr for KubeVersion {
    type Err = UnsupportedVersion;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match parse_minor(text).map(Self) {
            Some(version) if version >= Self::OLDEST => Ok(version),
            _ => Err(UnsupportedVersion(text.to_owned())),
        }
    }
}

/// Reads the 35 in `1.35` or in `v1.35.2-eks-1a2b3c`.
fn parse_minor(text: &str) -> Option<u32> {
    let version = text.strip_prefix('v').unwrap_or(text);
    let minor = version.strip_prefix("1.")?.split('.').next()?;
    minor.parse().ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn versions_are_read_as_people_and_providers_write_them() {
        for text in ["1.35", "v1.35", "1.35.2", "v1.35.2-eks-1a2b3c"] {
            assert_eq!(text.parse(), Ok(KubeVersion(35)));
        }

        for text in ["", "35", "2.35", "1.x", "1.32", "1.4", "latest"] {
            assert!(text.parse::<KubeVersion>().is_err(), "{text}");
        }

        for info in [
            json!({"minor": "35+"}),
            json!({"minor": "37", "emulationMinor": "35"}),
            json!({"minor": "", "gitVersion": "v1.35.0+k3s1"}),
        ] {
            assert_eq!(
                KubeVersion::of_server(&info),
                Some(KubeVersion(35)),
                "{info}"
            );
        }
    }
}
