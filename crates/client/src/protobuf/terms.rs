//! A pod's affinities, spread constraints and tolerations.

use super::field::{Label, messages};

messages! {
    Affinity {
        node_affinity = 1 one NodeAffinity,
        pod_affinity = 2 one PodAffinity,
        pod_anti_affinity = 3 one PodAffinity,
    }

    NodeAffinity {
        required_during_scheduling_ignored_during_execution = 1 one NodeSelector,
        preferred_during_scheduling_ignored_during_execution = 2 many PreferredSchedulingTerm,
    }

    NodeSelector {
        node_selector_terms = 1 many NodeSelectorTerm,
    }

    PreferredSchedulingTerm {
        weight = 1 int32,
        preference = 2 one NodeSelectorTerm,
    }

    NodeSelectorTerm {
        match_expressions = 1 many Requirement,
        match_fields = 2 many Requirement,
    }

    Requirement {
        key = 1 text,
        operator = 2 text,
        values = 3 texts,
    }

    PodAffinity {
        required_during_scheduling_ignored_during_execution = 1 many PodAffinityTerm,
        preferred_during_scheduling_ignored_during_execution = 2 many WeightedPodAffinityTerm,
    }

    WeightedPodAffinityTerm {
        weight = 1 int32,
        pod_affinity_term = 2 one PodAffinityTerm,
    }

    PodAffinityTerm {
        label_selector = 1 one LabelSelector,
        namespaces = 2 texts,
        topology_key = 3 text,
        namespace_selector = 4 one LabelSelector,
        match_label_keys = 5 texts,
        mismatch_label_keys = 6 texts,
    }

    LabelSelector {
        match_labels = 1 labels,
        match_expressions = 2 many Requirement,
    }

    TopologySpreadConstraint {
        max_skew = 1 int32,
        topology_key = 2 text,
        when_unsatisfiable = 3 text,
        label_selector = 4 one LabelSelector,
        min_domains = 5 int32,
        node_affinity_policy = 6 text,
        node_taints_policy = 7 text,
        match_label_keys = 8 texts,
    }

    Toleration {
        key = 1 text,
        operator = 2 text,
        value = 3 text,
        effect = 4 text,
        toleration_seconds = 5 int64,
    }
}
