//! A file of other projects' objects.
#![no_main]

use windlass_api::manifest;
use windlass_import::Input;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let documents = manifest::read(bytes).unwrap_or_default();
    let inputs = Vec::from_iter(documents.into_iter().map(|document| Input {
        folder: ".".into(),
        object: document.object,
    }));

    let outcomes = windlass_import::convert(&inputs, &|_| Err("no file".to_owned()));
    assert_eq!(outcomes.len(), inputs.len());
});
