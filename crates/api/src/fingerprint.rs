//! A short, stable name for a JSON value.
//!
//! Fingerprints are stored on pods and ReplicaSets, so the function must never change.

use serde_json::Value;

/// 64-bit FNV-1a of the compact JSON, whose keys are sorted.
pub fn of(value: &Value) -> u64 {
    let step = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
    value.to_string().bytes().fold(0xcbf2_9ce4_8422_2325, step)
}

/// Ten characters that are valid in a name or a label, and spell no word.
pub fn label(mut fingerprint: u64) -> String {
    const ALPHABET: &[u8; 27] = b"bcdfghjklmnpqrstvwxz2456789";
    let mut next = || {
        let digit = ALPHABET[(fingerprint % 27) as usize];
        fingerprint /= 27;
        char::from(digit)
    };
    (0..10).map(|_| next()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn is_fnv_1a_and_ignores_key_order() {
        assert_eq!(of(&serde_json::json!(1)), 0xaf63_ac4c_8601_9afc);
        let [one, other] =
            [r#"{"a":1,"b":2}"#, r#"{"b":2,"a":1}"#].map(|text| text.parse().unwrap());
        assert_eq!(of(&one), of(&other));
        assert_eq!(label(28), "ccbbbbbbbb");
    }
}
