//! A short, stable name for a JSON value.
//!
//! Fingerprints are stored on pods and ReplicaSets, so the function must never change.

use serde_json::Value;

/// 64-bit FNV-1a of the compact JSON, whose keys are sorted.
pub fn of(value: &Value) -> u64 {
    of_text(&value.to_string())
}

pub(crate) fn of_text(json: &str) -> u64 {
    const OFFSET_BASIS: u64 = 0xcbf2_9ce4_8422_2325;
    const PRIME: u64 = 0x0100_0000_01b3;

    let mut hash = OFFSET_BASIS;
    for byte in json.bytes() {
        hash = (hash ^ u64::from(byte)).wrapping_mul(PRIME);
    }
    hash
}

/// Ten characters that are valid in a name or a label, and spell no word.
pub fn label(mut fingerprint: u64) -> String {
    const ALPHABET: &[u8; 27] = b"bcdfghjklmnpqrstvwxz2456789";

    let mut label = String::with_capacity(10);
    for _ in 0..10 {
        label.push(char::from(ALPHABET[(fingerprint % 27) as usize]));
        fingerprint /= 27;
    }
    label
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn is_fnv_1a_and_ignores_key_order() {
        assert_eq!(of(&serde_json::json!(1)), 0xaf63_ac4c_8601_9afc);

        let one: Value = r#"{"a":1,"b":2}"#.parse().unwrap();
        let other: Value = r#"{"b":2,"a":1}"#.parse().unwrap();
        assert_eq!(of(&one), of(&other));

        assert_eq!(label(28), "ccbbbbbbbb");
    }
}
