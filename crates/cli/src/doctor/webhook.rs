//! Checks that the webhook is registered, has valid certificates, and can be reached.

use base64::{Engine, engine::general_purpose::STANDARD};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use windlass_api::{API_VERSION, json::Lenient, resources};
use windlass_client::{ApiResult, rest::Url};
use windlass_preview::refusal::Refuser;
use x509_parser::pem::Pem;

use super::{Doctor, Finding, Grade, is_our_webhook, refusal_in};

/// A certificate that expires sooner than this gets a warning.
const EXPIRY_WARNING: SignedDuration = SignedDuration::from_hours(7 * 24);

impl Doctor<'_> {
    pub(super) async fn registration(&self, name: &str, read_logs: &str) -> ApiResult<Finding> {
        let fix_ca =
            format!("{read_logs}; with a certificate of your own, set webhook.tls.caBundle");
        let mut rule_count = 0;
        let mut findings = Vec::new();

        for (kind, resource) in [
            ("mutating", resources::MUTATING_WEBHOOKS),
            ("validating", resources::VALIDATING_WEBHOOKS),
        ] {
            let url = Url::all(resource).join(name);
            let configuration = self.get(url).await?;
            if configuration.is_null() {
                return Ok(Finding::failed(
                    format!("the {kind} configuration {name} is missing, so no policy is enforced"),
                    "run `helm upgrade` again",
                ));
            }

            for webhook in configuration["webhooks"].items() {
                rule_count += webhook["rules"].items().len();
                let bundle = &webhook["clientConfig"]["caBundle"];
                findings.push(validity("CA in caBundle", bundle, &fix_ca));
            }
        }
        if rule_count == 0 {
            findings.push(Finding::failed(
                "it has no rules, so it admits everything",
                read_logs,
            ));
        }

        Ok(match Finding::worst(findings) {
            Some(finding) if finding.grade != Grade::Ok => finding,
            _ => Finding::ok(format!("{rule_count} rules, and a valid CA")),
        })
    }

    pub(super) async fn certificate(
        &self,
        deployment: &Value,
        read_logs: &str,
    ) -> ApiResult<Finding> {
        let metadata = &deployment["metadata"];
        let volumes = deployment["spec"]["template"]["spec"]["volumes"].items();

        // A certificate of the user's is mounted. Otherwise the webhook issues one to itself.
        let mounted = volumes.iter().find(|volume| volume["name"] == "tls");
        let name = match mounted {
            Some(volume) => volume["secret"]["secretName"].text().to_owned(),
            None => format!("{}-tls", metadata["name"].text()),
        };
        let fix = match mounted {
            Some(_) => format!("renew the Secret {name}"),
            None => read_logs.to_owned(),
        };

        let url = Url::within(resources::SECRETS, metadata["namespace"].text()).join(&name);
        let secret = self.get(url).await?;
        Ok(validity(
            "serving certificate",
            &secret["data"]["tls.crt"],
            &fix,
        ))
    }

    /// Sends a policy that only the webhook can tell is broken. The webhook fails open for
    /// policies, so if this one is accepted, the webhook was not reached.
    pub(super) async fn webhook_call(&self) -> ApiResult<Finding> {
        let broken_rule = json!({"name": "doctor", "spec": {"validations": [{"expression": "("}]}});
        let policy = json!({
            "apiVersion": API_VERSION,
            "kind": "AdmissionPolicy",
            "metadata": {"generateName": "doctor-"},
            "spec": {"rules": [broken_rule]},
        });

        let policies = Url::all(resources::ADMISSION_POLICIES);
        match self.dry_run(policies, &policy).await {
            Ok(_) => Ok(Finding::failed(
                "the API server cannot reach the webhook, or does not trust it",
                "if its pods are ready, let the API server reach their port 8443, \
                 or set webhook.hostNetwork",
            )),
            Err(error)
                if let Some(refusal) = refusal_in(&error)
                    && let Refuser::Webhook(name) = refusal.refuser()
                    && is_our_webhook(name) =>
            {
                Ok(Finding::ok("the API server reaches the webhook"))
            }
            Err(error) => Err(error),
        }
    }
}

fn validity(what: &str, base64_pem: &Value, fix: &str) -> Finding {
    let Some(end) = latest_expiry(base64_pem) else {
        return Finding::failed(format!("there is no {what}"), fix);
    };

    let time_left = end.duration_since(Timestamp::now());
    if time_left.is_negative() {
        Finding::failed(format!("the {what} expired at {end}"), fix)
    } else if time_left < EXPIRY_WARNING {
        Finding::warning(format!("the {what} expires at {end}"), fix)
    } else {
        Finding::ok(format!("the {what} is valid until {}", end.strftime("%F")))
    }
}

fn latest_expiry(base64_pem: &Value) -> Option<Timestamp> {
    let bundle = STANDARD.decode(base64_pem.text()).ok()?;
    let expiry = |pem: Pem| {
        let seconds = pem.parse_x509().ok()?.validity().not_after.timestamp();
        Timestamp::from_second(seconds).ok()
    };
    Pem::iter_from_buffer(&bundle)
        .flatten()
        .filter_map(expiry)
        .max()
}
