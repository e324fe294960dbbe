//! Looks for a digest's signatures wherever cosign puts them, until a requirement is met.

use std::sync::Arc;

use futures::{StreamExt, stream};
use serde_json::json;
use tokio::sync::Semaphore;
use windlass_signature::{Answer, Digest, Evidence, Failure, Proof, Requirement, Tally, Trust};

use crate::{
    error::Error,
    repository::{Descriptor, MAX_MANIFEST_BYTES, Repository},
};

const BUNDLE_TYPES: &str = "application/vnd.dev.sigstore.bundle";
/// cosign 3.0 lists its bundles under this type in the fallback index.
const EMPTY_TYPE: &str = "application/vnd.oci.empty.v1+json";
const PREDICATE_HINTS: [&str; 2] = ["dev.sigstore.bundle.predicateType", "predicateType"];

/// This many signatures and attestations are read from each place.
const MAX_ITEMS: usize = 256;
const ITEMS_AT_ONCE: usize = 4;
/// A bundle's manifest takes under a kilobyte.
const MAX_REFERRER_BYTES: usize = 64 << 10;
const MAX_BLOB_BYTES: usize = 8 << 20;
/// A signature is smaller than this, and a bill of materials is often larger.
const LARGE_BLOB_BYTES: usize = 128 << 10;

/// A parsed predicate takes many times its size, so only one large blob is examined at a time.
static LARGE_BLOBS: Semaphore = Semaphore::const_new(1);

#[derive(Clone, Copy)]
enum Place {
    Referrers,
    /// The index that stands in for the referrers API.
    FallbackTag,
    SignatureTag,
    AttestationTag,
}

pub(crate) struct Search<'a> {
    pub repository: Repository<'a>,
    pub digest: Digest,
    pub requirement: &'a Arc<Requirement>,
    pub trust: &'a Arc<Trust>,
}

impl Search<'_> {
    /// Every place is tried, whatever the others held: some registries answer the referrers API
    /// with an empty list, and an image may have been signed in both formats.
    pub async fn run(&self) -> Answer {
        let mut tally = Tally::new(self.requirement);
        let mut first_error = None;

        for place in [
            Place::Referrers,
            Place::FallbackTag,
            Place::SignatureTag,
            Place::AttestationTag,
        ] {
            let outcome = self.search(place, &mut tally).await;
            if tally.is_met() {
                return Ok(self.digest);
            }

            let Err(error) = outcome else { continue };
            let is_down = matches!(error, Error::Unreachable(_) | Error::Throttled);
            first_error.get_or_insert(error);
            if is_down {
                break;
            }
        }

        // What could not be read may have been the signature.
        Err(match first_error {
            Some(error) => error.into_failure(&self.repository.registry.transport.host),
            None => Failure::Refused(tally.refusal()),
        })
    }

    async fn search(&self, place: Place, tally: &mut Tally<'_>) -> Result<(), Error> {
        let mut items = self.list(place).await?;
        if items.len() > MAX_ITEMS {
            // The newest come last.
            items.drain(..items.len() - MAX_ITEMS);
            tally.add(Proof::nothing(format!(
                "more than {MAX_ITEMS} signatures and attestations, of which the rest are not read"
            )));
        }

        let mut proofs = stream::iter(items.into_iter().rev())
            .map(|item| self.examine(place, item))
            .buffer_unordered(ITEMS_AT_ONCE);
        let mut outcome = Ok(());

        while !tally.is_met()
            && let Some(examined) = proofs.next().await
        {
            match examined {
                Ok(Some(proof)) => tally.add(proof),
                Ok(None) => {}
                Err(error) => outcome = Err(error),
            }
        }
        outcome
    }

    /// Lists the manifests that may hold a bundle, or the layers of an older tag.
    async fn list(&self, place: Place) -> Result<Vec<Descriptor>, Error> {
        let tagged = async |suffix: &str| {
            let tag = format!("sha256-{}{suffix}", self.digest.hex());
            Ok::<_, Error>(
                self.repository
                    .manifest(&tag, MAX_MANIFEST_BYTES)
                    .await?
                    .unwrap_or_default(),
            )
        };

        let mut manifests = match place {
            Place::Referrers => self.repository.referrers(self.digest).await?,
            Place::FallbackTag => tagged("").await?.into_manifests(),
            Place::SignatureTag => return Ok(tagged(".sig").await?.into_layers()),
            Place::AttestationTag => return Ok(tagged(".att").await?.into_layers()),
        };
        manifests.retain(|manifest| {
            let stated = manifest.artifact_type.as_deref().unwrap_or_default();
            let may_be_bundle =
                stated.is_empty() || stated == EMPTY_TYPE || stated.starts_with(BUNDLE_TYPES);
            may_be_bundle && manifest.size <= MAX_REFERRER_BYTES
        });
        Ok(manifests)
    }

    /// Returns `None` if the item has gone, or is not cosign's.
    async fn examine(&self, place: Place, item: Descriptor) -> Result<Option<Proof>, Error> {
        let layer = match place {
            Place::Referrers | Place::FallbackTag => self.bundle_layer(&item).await?,
            Place::SignatureTag | Place::AttestationTag => Some(item),
        };
        let Some(layer) = layer else {
            return Ok(None);
        };
        let Some(digest) = Digest::parse(&layer.digest) else {
            return Ok(None);
        };
        if let Some(proof) = self.reason_to_skip(&layer) {
            return Ok(Some(proof));
        }

        let is_large = layer.size > LARGE_BLOB_BYTES;
        let mut _download = None;
        if is_large {
            _download = self.repository.registry.large_blobs.acquire().await.ok();
        }
        let Some(blob) = self.repository.blob(digest, layer.size).await? else {
            return Ok(None);
        };
        let mut permit = None;
        if is_large {
            permit = LARGE_BLOBS.acquire().await.ok();
        }

        let annotations = json!(layer.annotations);
        let evidence = match place {
            Place::Referrers | Place::FallbackTag => Evidence::Bundle(blob),
            Place::SignatureTag => Evidence::SignatureLayer { blob, annotations },
            Place::AttestationTag => Evidence::AttestationLayer { blob, annotations },
        };
        let subject = self.digest;
        let requirement = Arc::clone(self.requirement);
        let trust = Arc::clone(self.trust);

        let examining = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            Proof::examine(evidence, subject, &requirement, &trust)
        });
        Ok(examining.await.ok())
    }

    /// The layer gets the annotations of its manifest, which say what kind of statement it holds.
    async fn bundle_layer(&self, referrer: &Descriptor) -> Result<Option<Descriptor>, Error> {
        let Some(digest) = Digest::parse(&referrer.digest) else {
            return Ok(None);
        };
        let Some(mut manifest) = self
            .repository
            .manifest(&digest.to_string(), MAX_REFERRER_BYTES)
            .await?
        else {
            return Ok(None);
        };

        let annotations = manifest.annotations.take();
        let mut layers = manifest.into_layers().into_iter();
        let layer = layers.find(|layer| layer.media_type.starts_with(BUNDLE_TYPES));
        Ok(layer.map(|layer| Descriptor {
            annotations,
            ..layer
        }))
    }

    /// Annotations are not signed, so they can only make us pass something over.
    fn reason_to_skip(&self, layer: &Descriptor) -> Option<Proof> {
        let hint = PREDICATE_HINTS
            .into_iter()
            .find_map(|key| layer.annotations.as_ref()?.get(key));

        if let Some(hint) = hint
            && layer.size > LARGE_BLOB_BYTES
            && !self.requirement.wants(hint)
        {
            return Some(Proof::nothing(format!("an attestation of {hint:.200}")));
        }
        if layer.size > MAX_BLOB_BYTES {
            let limit = MAX_BLOB_BYTES >> 20;
            return Some(Proof::nothing(format!(
                "an attestation of more than {limit} MiB, which is not read"
            )));
        }
        None
    }
}
