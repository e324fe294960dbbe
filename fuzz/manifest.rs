//! A file, and each of our admission kinds in it.
#![no_main]

use windlass_admission::Catalog;
use windlass_api::{json::Lenient, manifest};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut catalog = Catalog::default();
    for document in manifest::read(bytes).unwrap_or_default() {
        assert!(document.origin.line_of("spec.containers[0].name") >= 1);
        catalog.apply(document.object["kind"].text(), document.object.clone());
    }
    catalog.set().interests();
});
