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
/// The CA lasts this many times as long as a certificate.
const CA_LIFETIMES: i64 = 20;

/// The PEM texts that the Secret holds.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Credentials {
    pub ca: String,
    pub ca_key: String,
    pub certificate: String,
    pub key: String,
}

impl Credentials {
    /// Returns the credentials to store instead of these, if any part is missing, broken or due.
    pub fn renewed(
        &self,
        names: &[String],
        lifetime: i64,
        now: i64,
    ) -> anyhow::Result<Option<Self>> {
        let mut next = self.clone();
        if !is_sound(&self.ca, &self.ca_key, now) {
            next.replace_ca(lifetime * CA_LIFETIMES, now)?;
        }

        if is_sound(&next.certificate, &next.key, now) && next.serves(names) {
            return Ok(None);
        }
        next.replace_certificate(names, lifetime, now)?;
        Ok(Some(next))
    }

    fn replace_ca(&mut self, lifetime: i64, now: i64) -> anyhow::Result<()> {
        let key = KeyPair::generate()?;

        // A name of its own tells a certificate's issuer from the CA before it.
        let name = format!("windlass-ca-{:016x}", fastrand::u64(..));
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        set_validity(&mut params, lifetime, now)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];

        self.ca = params.self_signed(&key)?.pem();
        self.ca_key = key.serialize_pem();
        Ok(())
    }

    fn replace_certificate(
        &mut self,
        names: &[String],
        lifetime: i64,
        now: i64,
    ) -> anyhow::Result<()> {
        let key = KeyPair::generate()?;

        let mut params = CertificateParams::new(names)?;
        params
            .distinguished_name
            .push(DnType::CommonName, "windlass-webhook");
        set_validity(&mut params, lifetime, now)?;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;

        let issuer = Issuer::from_ca_cert_pem(&self.ca, KeyPair::from_pem(&self.ca_key)?)?;
        self.certificate = params.signed_by(&key, &issuer)?.pem();
        self.key = key.serialize_pem();
        Ok(())
    }

    /// Whether the certificate was issued by this CA, and for all of `names`.
    fn serves(&self, names: &[String]) -> bool {
        let Some(ca_name) = with_parsed(&self.ca, |ca| ca.subject().as_raw().to_vec()) else {
            return false;
        };

        let serves = with_parsed(&self.certificate, |certificate| {
            certificate.issuer().as_raw() == ca_name && has_names(certificate, names)
        });
        serves == Some(true)
    }
}

/// Returns the time from when a certificate was made, if we made it, to when it expires.
pub fn validity(pem: &str) -> Option<Range<i64>> {
    with_parsed(pem, |certificate| {
        let validity = certificate.validity();
        let made_at = validity.not_before.timestamp() + BACKDATE;
        made_at..validity.not_after.timestamp()
    })
}

fn set_validity(params: &mut CertificateParams, lifetime: i64, now: i64) -> anyhow::Result<()> {
    params.not_before = OffsetDateTime::from_unix_timestamp(now - BACKDATE)?;
    params.not_after = OffsetDateTime::from_unix_timestamp(now + lifetime)?;
    Ok(())
}

/// Whether the key fits, and more than a third of the certificate's life is left.
fn is_sound(certificate: &str, key: &str, now: i64) -> bool {
    let Some(life) = validity(certificate) else {
        return false;
    };

    let renew_at = life.end - (life.end - life.start) / 3;
    key_fits(certificate, key) && now < renew_at
}

fn key_fits(certificate: &str, key: &str) -> bool {
    let Ok(key) = KeyPair::from_pem(key) else {
        return false;
    };

    let fits = with_parsed(certificate, |certificate| {
        certificate.public_key().raw == key.subject_public_key_info()
    });
    fits == Some(true)
}

fn has_names(certificate: &X509Certificate<'_>, names: &[String]) -> bool {
    let Ok(Some(extension)) = certificate.subject_alternative_name() else {
        return false;
    };

    let listed = &extension.value.general_names;
    names
        .iter()
        .all(|name| listed.contains(&GeneralName::DNSName(name)))
}

/// A parsed certificate borrows from the decoded bytes, so it is lent to `read` and not returned.
fn with_parsed<T>(pem: &str, read: impl FnOnce(&X509Certificate<'_>) -> T) -> Option<T> {
    let (_, block) = parse_x509_pem(pem.as_bytes()).ok()?;
    let certificate = block.parse_x509().ok()?;
    Some(read(&certificate))
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: i64 = 1_900_000_000;
    const LIFETIME: i64 = 900;

    #[derive(Debug, PartialEq)]
    enum Renewed {
        Nothing,
        Certificate,
        Ca,
    }

    fn renew(stored: &Credentials, names: &[String], age: i64) -> Renewed {
        match stored.renewed(names, LIFETIME, NOW + age).unwrap() {
            None => Renewed::Nothing,
            Some(next) if next.ca == stored.ca => Renewed::Certificate,
            Some(_) => Renewed::Ca,
        }
    }

    #[test]
    fn each_part_is_renewed_when_it_is_due_or_broken_and_no_sooner() {
        let names = ["webhook.ns.svc".to_owned()];
        let first = Credentials::default()
            .renewed(&names, LIFETIME, NOW)
            .unwrap()
            .unwrap();

        assert_eq!(renew(&first, &names, 599), Renewed::Nothing);
        assert_eq!(renew(&first, &names, 600), Renewed::Certificate);
        assert_eq!(renew(&first, &names, 12_000), Renewed::Ca);

        let other_names = ["other.ns.svc".to_owned()];
        assert_eq!(renew(&first, &other_names, 0), Renewed::Certificate);

        let wrong_key = Credentials {
            key: first.ca_key.clone(),
            ..first.clone()
        };
        assert_eq!(renew(&wrong_key, &names, 0), Renewed::Certificate);

        let broken_ca_key = Credentials {
            ca_key: "junk".into(),
            ..first
        };
        assert_eq!(renew(&broken_ca_key, &names, 0), Renewed::Ca);
    }
}
