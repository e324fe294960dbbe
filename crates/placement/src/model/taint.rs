//! Taints and tolerations.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub(crate) struct Taint {
    pub key: String,
    pub value: String,
    pub effect: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct Toleration {
    key: String,
    operator: String,
    value: String,
    effect: String,
    #[serde(rename = "tolerationSeconds")]
    seconds: Option<i64>,
}

/// For how long a pod puts up with a taint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tolerance {
    None,
    Timed,
    Lasting,
}

impl Taint {
    pub fn is_hard(&self) -> bool {
        self.effect == "NoSchedule" || self.effect == "NoExecute"
    }

    pub fn is_soft(&self) -> bool {
        self.effect == "PreferNoSchedule"
    }

    /// Both values must be whole numbers, written in the one plain way.
    fn compared_to(&self, toleration: &Toleration) -> Option<Ordering> {
        let number = |text: &str| {
            text.parse::<i64>()
                .ok()
                .filter(|number| number.to_string() == text)
        };
        Some(number(&self.value)?.cmp(&number(&toleration.value)?))
    }

    fn toleration<'a>(&self, tolerations: &'a [Toleration]) -> Option<&'a Toleration> {
        tolerations.iter().find(|toleration| {
            let value_fits = match toleration.operator.as_str() {
                "" | "Equal" => toleration.value == self.value,
                "Gt" => self.compared_to(toleration) == Some(Ordering::Greater),
                "Lt" => self.compared_to(toleration) == Some(Ordering::Less),
                operator => operator == "Exists",
            };
            value_fits
                && (toleration.key.is_empty() || toleration.key == self.key)
                && (toleration.effect.is_empty() || toleration.effect == self.effect)
        })
    }

    pub fn is_tolerated(&self, tolerations: &[Toleration]) -> bool {
        self.toleration(tolerations).is_some()
    }

    /// The taint manager goes by the first toleration that matches.
    pub fn tolerance(&self, tolerations: &[Toleration]) -> Tolerance {
        match self.toleration(tolerations) {
            None => Tolerance::None,
            Some(Toleration {
                seconds: Some(_), ..
            }) => Tolerance::Timed,
            Some(_) => Tolerance::Lasting,
        }
    }
}
