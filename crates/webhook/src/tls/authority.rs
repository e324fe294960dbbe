//! Our own CA and certificate, and when each is renewed. Times are Unix seconds.

use std::ops::Range;

use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PublicKeyData,
};
use time::OffsetDateTime;
use x509_parser::{certificate::X509Certificate, extensions::GeneralName, pem::parse_x509_pem};

/// Certificates begin this long before they are made, for clocks that are behind ours.
const BACKDATE: i64 = 3600;
const CA_LIFETIMES: i64 = 20;

/// The PEM texts in the Secret.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Credentials {
    pub ca: String,
    pub ca_key: String,
    pub certificate: String,
    pub key: String,
}

fn inspect<T>(pem: &str, look: impl FnOnce(&X509Certificate<'_>) -> Option<T>) -> Option<T> {
    look(&parse_x509_pem(pem.as_bytes()).ok()?.1.parse_x509().ok()?)
}

/// From when a certificate was made, if we made it, to when it expires.
pub fn validity(pem: &str) -> Option<Range<i64>> {
    inspect(pem, |own| {
        Some(own.validity().not_before.timestamp() + BACKDATE..own.validity().not_after.timestamp())
    })
}

/// Whether the key fits, and more than a third of the certificate's life is left.
fn is_sound(certificate: &str, key: &str, now: i64) -> bool {
    let fits = inspect(certificate, |own| {
        Some(own.public_key().raw == KeyPair::from_pem(key).ok()?.subject_public_key_info())
    });
    fits == Some(true)
        && validity(certificate).is_some_and(|life| now < life.end - (life.end - life.start) / 3)
}

impl Credentials {
    /// The credentials to store instead of these, if any part is missing, broken or due.
    pub fn renewed(
        &self,
        names: &[String],
        lifetime: i64,
        now: i64,
    ) -> anyhow::Result<Option<Self>> {
        let dated = |mut params: CertificateParams, name: &str, lifetime: i64| {
            params.distinguished_name.push(DnType::CommonName, name);
            params.not_before = OffsetDateTime::from_unix_timestamp(now - BACKDATE)?;
            params.not_after = OffsetDateTime::from_unix_timestamp(now + lifetime)?;
            anyhow::Ok(params)
        };
        let mut next = self.clone();
        if !is_sound(&self.ca, &self.ca_key, now) {
            let key = KeyPair::generate()?;
            // A name of its own tells a certificate's issuer from the CA before it.
            let mut params = dated(
                CertificateParams::default(),
                &format!("windlass-ca-{:016x}", fastrand::u64(..)),
                lifetime * CA_LIFETIMES,
            )?;
            params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
            params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
            (next.ca, next.ca_key) = (params.self_signed(&key)?.pem(), key.serialize_pem());
        }
        if is_sound(&next.certificate, &next.key, now) && next.serves(names) {
            return Ok(None);
        }
        let key = KeyPair::generate()?;
        let mut params = dated(CertificateParams::new(names)?, "windlass-webhook", lifetime)?;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let issuer = Issuer::from_ca_cert_pem(&next.ca, KeyPair::from_pem(&next.ca_key)?)?;
        (next.certificate, next.key) =
            (params.signed_by(&key, &issuer)?.pem(), key.serialize_pem());
        Ok(Some(next))
    }

    fn serves(&self, names: &[String]) -> bool {
        let matches = inspect(&self.certificate, |own| {
            let listed = &own.subject_alternative_name().ok()??.value.general_names;
            let issuer = inspect(&self.ca, |ca| Some(ca.subject().as_raw().to_vec()))?;
            Some(
                own.issuer().as_raw() == issuer
                    && names
                        .iter()
                        .all(|name| listed.contains(&GeneralName::DNSName(name))),
            )
        });
        matches == Some(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: i64 = 1_900_000_000;

    #[test]
    fn each_part_is_renewed_when_it_is_due_or_broken_and_no_sooner() {
        let names = ["webhook.ns.svc".to_owned()];
        let first = Credentials::default()
            .renewed(&names, 900, NOW)
            .unwrap()
            .unwrap();
        let changes = |stored: &Credentials, names: &[String], after: i64| {
            stored
                .renewed(names, 900, NOW + after)
                .unwrap()
                .map(|next| next.ca != first.ca)
        };
        assert_eq!(changes(&first, &names, 599), None);
        assert_eq!(changes(&first, &names, 600), Some(false));
        assert_eq!(changes(&first, &names, 12_000), Some(true));
        assert_eq!(
            changes(&first, &["other.ns.svc".to_owned()], 0),
            Some(false)
        );
        assert_eq!(
            changes(
                &Credentials {
                    key: first.ca_key.clone(),
                    ..first.clone()
                },
                &names,
                0
            ),
            Some(false)
        );
        assert_eq!(
            changes(
                &Credentials {
                    ca_key: "junk".into(),
                    ..first.clone()
                },
                &names,
                0
            ),
            Some(true)
        );
    }
}
