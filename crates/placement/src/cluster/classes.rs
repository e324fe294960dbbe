//! Which waiting pods get the same answer from every filter.
//!
//! An Indexed Job or a StatefulSet gives each pod a label that no other has. Such a label tells two
//! pods apart only once a selector reads it.

use std::collections::{HashMap, HashSet};

use windlass_api::selector::{LabelSelector, Operator};

use super::devices::wishes::ClaimsId;
use crate::model::{
    Name,
    affinity::TermKind,
    group::POD_GROUP_LABEL,
    labels::Labels,
    pod::{Pod, SpecId},
};

/// Pods of one class pass the same filters. It identifies them for as long as one of them is held.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Class {
    spec: SpecId,
    claims: ClaimsId,
    priority: i32,
    labels: Vec<ReadLabel>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct ReadLabel {
    key: Name,
    /// This is `None` if selectors only ask whether the label is there.
    value: Option<Name>,
}

/// The labels that some selectors read. The standard hasher is used, since tenants choose them.
#[derive(Default)]
pub(crate) struct ReadLabels {
    by_key: HashMap<String, Reading>,
    size: usize,
}

#[derive(Default)]
struct Reading {
    is_presence_read: bool,
    values: HashSet<String>,
}

impl ReadLabels {
    pub fn size(&self) -> usize {
        self.size
    }

    pub fn reads_any_of(&self, labels: &Labels) -> bool {
        labels
            .iter()
            .any(|(key, value)| self.has(key, None) || self.has(key, Some(value)))
    }

    /// Without a value, the question is whether the label's presence is read.
    fn has(&self, key: &str, value: Option<&str>) -> bool {
        let Some(reading) = self.by_key.get(key) else {
            return false;
        };
        match value {
            Some(value) => reading.values.contains(value),
            None => reading.is_presence_read,
        }
    }

    fn add(&mut self, key: &str, value: Option<&str>) {
        let reading = self.by_key.entry(key.to_owned()).or_default();
        match value {
            Some(value) => {
                reading.values.insert(value.to_owned());
            }
            None => reading.is_presence_read = true,
        }
        self.size += 1;
    }
}

#[derive(Default)]
pub(crate) struct Classes {
    read: ReadLabels,
    /// These have been read only since the waiting pods were last classified.
    newly_read: ReadLabels,
}

impl Classes {
    pub(super) fn of(&self, pod: &Pod, claims: ClaimsId) -> Class {
        let mut labels = Vec::new();
        for (key, value) in pod.labels.pairs() {
            if **key == *POD_GROUP_LABEL || self.read.has(key, Some(value)) {
                labels.push(ReadLabel {
                    key: key.clone(),
                    value: Some(value.clone()),
                });
            } else if self.read.has(key, None) {
                labels.push(ReadLabel {
                    key: key.clone(),
                    value: None,
                });
            }
        }

        Class {
            spec: pod.spec_id(),
            claims,
            priority: pod.priority,
            labels,
        }
    }

    /// How many labels are read.
    pub fn size(&self) -> usize {
        self.read.size
    }

    pub fn take_newly_read(&mut self) -> ReadLabels {
        std::mem::take(&mut self.newly_read)
    }

    /// Notes the selectors of the pod's hard constraints. Scores never decide whether a pod waits.
    pub fn note_pod(&mut self, pod: &Pod) {
        for term in &pod.footprint.terms {
            if let Some(selector) = &term.scope.selector
                && matches!(term.kind, TermKind::Required | TermKind::Forbidden)
            {
                self.note_selector(selector);
            }
        }

        for spread in &pod.needs.spread {
            if let Some(selector) = &spread.label_selector
                && spread.is_hard()
            {
                self.note_selector(selector);
            }
        }
    }

    pub fn note_selector(&mut self, selector: &LabelSelector) {
        for (key, value) in &selector.match_labels {
            self.note_label(key, Some(value));
        }

        for requirement in &selector.match_expressions {
            if matches!(
                requirement.operator,
                Operator::Exists | Operator::DoesNotExist
            ) {
                self.note_label(&requirement.key, None);
            }
            for value in &requirement.values {
                self.note_label(&requirement.key, Some(value));
            }
        }
    }

    fn note_label(&mut self, key: &str, value: Option<&str>) {
        if !self.read.has(key, value) {
            self.read.add(key, value);
            self.newly_read.add(key, value);
        }
    }
}
