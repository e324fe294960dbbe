//! `require.images`: which images may run, in containers and as volumes.

use windlass_api::{
    decode::FieldError,
    field_path::FieldPath,
    image::{Image, Prefix},
    json::Lenient,
    v1alpha1::{AdmissionPolicySpec, ImageRequirement},
};

use crate::{
    Facts,
    findings::Findings,
    part::{Interest, Part},
};

#[derive(Debug)]
pub(super) struct RequireImages {
    written: ImageRequirement,
    registries: Vec<Prefix>,
}

impl Part for RequireImages {
    const ADDRESSES: &[&str] = &["require/images"];
    const CHECKS: &[Interest] = Interest::POD_WRITES;

    fn compile(spec: &mut AdmissionPolicySpec, faults: &mut Vec<FieldError>) -> Option<Self> {
        let written = spec.require.images.take()?;

        // A bad entry stays, and matches no image, since an empty list would allow every registry.
        let mut registries = Vec::new();
        for (index, text) in written.registries.iter().enumerate() {
            let field = format!("require.images.registries[{index}]");
            faults.extend(Prefix::checked(text, field).err());

            let text = if text.is_empty() {
                "none.invalid"
            } else {
                text
            };
            registries.push(Prefix::parse(text));
        }

        Some(Self {
            written,
            registries,
        })
    }

    fn check_pod(&self, findings: &mut Findings<'_>, _: &Facts<'_>) {
        for container in findings.containers() {
            for problem in self.problems(container.image()) {
                findings.of_container(container, "image", problem);
            }
        }

        for (index, volume) in findings.spec["volumes"].items().iter().enumerate() {
            let Some(reference) = volume["image"]["reference"].as_str() else {
                continue;
            };
            for problem in self.problems(reference) {
                let field = FieldPath::from("spec.volumes").index(index);
                findings.add(
                    &[reference],
                    field.join("image.reference"),
                    format!("volume {} {problem}", volume["name"]),
                );
            }
        }
    }
}

impl RequireImages {
    fn problems(&self, reference: &str) -> Vec<String> {
        let image = Image::parse(reference);
        let mut problems = Vec::new();
        let mut add =
            |problem: &str| problems.push(format!("uses the image {reference:?}, {problem}"));

        let is_in = |registry: &Prefix| registry.strip(&image).is_some();
        if !self.registries.is_empty() && !self.registries.iter().any(is_in) {
            let allowed = self.written.registries.join(", ");
            add(&format!(
                "from a registry that is not allowed; use one of {allowed}"
            ));
        }
        if self.written.forbid_latest && image.is_latest() {
            add("whose tag is latest; give another tag, or a digest");
        }
        if self.written.digest && image.digest.is_none() {
            add("with no digest; add @sha256:...");
        }
        problems
    }
}
