//! Reads the API server's refusal of a write.
//!
//! A Status does not say who has refused. A webhook chooses its own code and reason, and the
//! built-in plugins all answer Forbidden with the name of the refused object. The cause is only in
//! the message, whose frame the API server writes, so this is the one file that reads its words.

pub struct Refusal {
    /// The HTTP status.
    pub code: u16,
    pub message: String,
}

#[derive(Debug, PartialEq)]
pub enum Refuser<'a> {
    /// The webhook of this name was called, and denied the request.
    Webhook(&'a str),
    /// A webhook that fails closed could not be called.
    UnreachableWebhook,
    /// A ValidatingAdmissionPolicy or a MutatingAdmissionPolicy.
    AdmissionPolicy,
    PodSecurity,
    /// Validation, authorization, another built-in plugin, or a fault of the server.
    Other,
}

impl Refusal {
    pub fn refuser(&self) -> Refuser<'_> {
        let message = &self.message;

        // A webhook's own words follow the frame, so they are not searched.
        if let Some(rest) = message.strip_prefix("admission webhook \"")
            && let Some((name, _)) = rest.split_once('"')
        {
            Refuser::Webhook(name)
        } else if self.code == 500 && message.contains("failed calling webhook \"") {
            Refuser::UnreachableWebhook
        } else if message.contains("AdmissionPolicy '") {
            Refuser::AdmissionPolicy
        } else if self.code == 403 && message.contains("violates PodSecurity") {
            Refuser::PodSecurity
        } else {
            Refuser::Other
        }
    }

    /// Whether the message has this name as a whole word.
    pub(crate) fn names(&self, name: &str) -> bool {
        self.message
            .split([' ', '"', '/', ':'])
            .any(|word| word == name)
    }

    /// A quota's name stands among other punctuation, so it is looked for anywhere.
    pub(crate) fn names_quota(&self, name: &str) -> bool {
        self.message.contains(name)
    }

    /// Whether another Service has the port or the address. The Status has the same cause for that
    /// as for a value that is out of range.
    pub(crate) fn is_about_allocation(&self) -> bool {
        self.message.contains("already allocated")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_refuser_is_told_by_the_api_servers_frame() {
        let denial =
            r#"admission webhook "a.example" denied the request: failed calling webhook "b""#;
        let outage = r#"Internal error occurred: failed calling webhook "a.example": EOF"#;
        let policy = r#"pods "p" is forbidden: ValidatingAdmissionPolicy 'v' denied request: no"#;
        let security = r#"pods "p" is forbidden: violates PodSecurity "restricted:latest""#;

        for (code, message, expected) in [
            (500, denial, Refuser::Webhook("a.example")),
            (500, outage, Refuser::UnreachableWebhook),
            (422, policy, Refuser::AdmissionPolicy),
            (403, security, Refuser::PodSecurity),
            (500, "etcdserver: permission denied", Refuser::Other),
        ] {
            let refusal = Refusal {
                code,
                message: message.to_owned(),
            };
            assert_eq!(refusal.refuser(), expected, "{message}");
        }
    }
}
