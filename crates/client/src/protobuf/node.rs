//! What placement reads of a node.

use super::{
    field::{Amount, messages},
    meta::ObjectMeta,
};

messages! {
    Node {
        metadata = 1 one ObjectMeta,
        spec = 2 one NodeSpec,
        status = 3 one NodeStatus,
    }

    NodeSpec {
        unschedulable = 4 bool,
        taints = 5 many Taint,
    }

    Taint {
        key = 1 text,
        value = 2 text,
        effect = 3 text,
    }

    NodeStatus {
        capacity = 1 quantities,
        allocatable = 2 quantities,
        images = 8 many ContainerImage,
        declared_features = 14 texts,
    }

    ContainerImage {
        names = 1 texts,
        size_bytes = 2 int64,
    }
}
