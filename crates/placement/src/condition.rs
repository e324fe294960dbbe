//! What a scheduler keeps only in memory, and tells in a waiting pod's condition.
//!
//! The next leader and the plugin have no other record of it. The message is the only free field of
//! a condition, so they read it back from there. Pods outlive an upgrade, so the words must stay.

const ROOM_KEPT: &str = "waiting for approval, with room kept on ";
const HOLDING: &str = "freed room is being kept for it";

/// The message of a pod that has room and awaits approval. A `suffix` begins with a semicolon.
pub fn room_kept_message(node: &str, suffix: &str) -> String {
    format!("{ROOM_KEPT}{node}{suffix}")
}

/// The node that a message of [`room_kept_message`] names.
pub(crate) fn node_with_room_kept(message: &str) -> Option<&str> {
    message.strip_prefix(ROOM_KEPT)?.split(';').next()
}

/// Adds to a gang's message, after the name of its PodGroup, that it has the hold.
pub(crate) fn with_hold(message: &str) -> String {
    message.replacen(": ", &format!(": {HOLDING}; "), 1)
}

pub(crate) fn tells_of_hold(message: &str) -> bool {
    message.contains(HOLDING)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_node_is_read_back_from_the_words_that_pods_have_stored() {
        for suffix in ["", "; the endpoint says: later"] {
            let stored = format!("waiting for approval, with room kept on n1{suffix}");
            assert_eq!(room_kept_message("n1", suffix), stored);
            assert_eq!(node_with_room_kept(&stored), Some("n1"));
        }
        assert_eq!(node_with_room_kept("0/1 nodes are available"), None);
    }

    #[test]
    fn the_hold_is_read_back_from_the_words_that_pods_have_stored() {
        let plain = r#"PodGroup "g": 1 of 2 fit; n1: too small"#;
        let stored = r#"PodGroup "g": freed room is being kept for it; 1 of 2 fit; n1: too small"#;

        assert_eq!(with_hold(plain), stored);
        assert!(tells_of_hold(stored));
        assert!(!tells_of_hold(plain));
    }
}
