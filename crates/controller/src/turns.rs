//! A few places for work, which the namespaces that wait get in turn. Pure.

use std::collections::{HashMap, HashSet, VecDeque};

use windlass_api::key::{Key, split_key};

pub struct Turns {
    free_places: usize,
    /// The namespaces that have objects waiting, the next one first.
    rotation: VecDeque<String>,
    lines: HashMap<String, VecDeque<Key>>,
    waiting: HashSet<Key>,
    /// The objects for which a place is kept.
    called: HashSet<Key>,
}

impl Turns {
    pub fn new(places: usize) -> Self {
        Self {
            free_places: places,
            rotation: VecDeque::new(),
            lines: HashMap::new(),
            waiting: HashSet::new(),
            called: HashSet::new(),
        }
    }

    /// Whether the object has a place now. If not, it waits until `give_back` names it.
    pub fn take(&mut self, key: &Key) -> bool {
        if self.called.remove(key) {
            return true;
        }
        if self.free_places > 0 {
            self.free_places -= 1;
            return true;
        }

        if self.waiting.insert(key.clone()) {
            let (namespace, _) = split_key(key);
            let line = self.lines.entry(namespace.to_owned()).or_default();
            if line.is_empty() {
                self.rotation.push_back(namespace.to_owned());
            }
            line.push_back(key.clone());
        }
        false
    }

    /// Returns the object for which the place is now kept.
    pub fn give_back(&mut self) -> Option<Key> {
        let Some(key) = self.next_in_line() else {
            self.free_places += 1;
            return None;
        };
        self.waiting.remove(&key);
        self.called.insert(key.clone());
        Some(key)
    }

    /// As `give_back`, for a place that may be kept for an object that is gone.
    pub fn pass_on(&mut self, gone: &Key) -> Option<Key> {
        if self.called.remove(gone) {
            self.give_back()
        } else {
            None
        }
    }

    fn next_in_line(&mut self) -> Option<Key> {
        let namespace = self.rotation.pop_front()?;
        let line = self.lines.get_mut(&namespace)?;
        let key = line.pop_front();

        if line.is_empty() {
            self.lines.remove(&namespace);
        } else {
            self.rotation.push_back(namespace);
        }
        key
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_with_a_backlog_delays_another_by_one_turn() {
        let mut turns = Turns::new(1);
        let greedy = Vec::from_iter((0..5000).map(|index| Key::from(format!("greedy/{index}"))));
        let placed = greedy
            .iter()
            .chain(&greedy[1..])
            .filter(|key| turns.take(key))
            .count();
        assert_eq!(placed, 1);
        assert!(!turns.take(&"modest/a".into()));

        let mut order = Vec::new();
        while let Some(key) = turns.give_back() {
            assert!(turns.take(&key));
            order.push(key);
        }
        assert_eq!(order.len(), 5000);
        assert_eq!(
            order[..3],
            ["greedy/1".into(), "modest/a".into(), "greedy/2".into()]
        );
    }

    #[test]
    fn the_place_of_an_object_that_is_gone_goes_to_the_next() {
        let mut turns = Turns::new(1);
        let [working, gone, next] = ["a/working", "a/gone", "a/next"].map(Key::from);
        assert_eq!(
            [&working, &gone, &next].map(|key| turns.take(key)),
            [true, false, false]
        );

        assert_eq!(turns.pass_on(&gone), None);
        assert_eq!(turns.give_back().as_ref(), Some(&gone));
        assert_eq!(turns.pass_on(&gone).as_ref(), Some(&next));
        assert_eq!([&working, &next].map(|key| turns.take(key)), [false, true]);
    }
}
