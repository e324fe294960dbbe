//! Decodes common built-in kinds, as the API server does before anything else.

use k8s_openapi::{
    Resource,
    api::{
        apps::v1 as apps, autoscaling::v2 as autoscaling, batch::v1 as batch, core::v1 as core,
        networking::v1 as networking, policy::v1 as policy, rbac::v1 as rbac,
        scheduling::v1 as scheduling, storage::v1 as storage,
    },
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use windlass_api::decode::{FieldError, typed};

type Decoded = Option<Result<Value, FieldError>>;

const DECODERS: [fn(&Value) -> Decoded; 25] = [
    decode_as::<apps::DaemonSet>,
    decode_as::<apps::Deployment>,
    decode_as::<apps::ReplicaSet>,
    decode_as::<apps::StatefulSet>,
    decode_as::<autoscaling::HorizontalPodAutoscaler>,
    decode_as::<batch::CronJob>,
    decode_as::<batch::Job>,
    decode_as::<core::ConfigMap>,
    decode_as::<core::LimitRange>,
    decode_as::<core::Namespace>,
    decode_as::<core::PersistentVolumeClaim>,
    decode_as::<core::ResourceQuota>,
    decode_as::<core::Secret>,
    decode_as::<core::Service>,
    decode_as::<core::ServiceAccount>,
    decode_as::<networking::Ingress>,
    decode_as::<networking::IngressClass>,
    decode_as::<networking::NetworkPolicy>,
    decode_as::<policy::PodDisruptionBudget>,
    decode_as::<rbac::ClusterRole>,
    decode_as::<rbac::ClusterRoleBinding>,
    decode_as::<rbac::Role>,
    decode_as::<rbac::RoleBinding>,
    decode_as::<scheduling::PriorityClass>,
    decode_as::<storage::StorageClass>,
];

fn decode_as<T: Resource + DeserializeOwned + Serialize>(object: &Value) -> Decoded {
    if object["apiVersion"] != T::API_VERSION || object["kind"] != T::KIND {
        return None;
    }
    Some(typed::<T>(object).map(|known| json!(known)))
}

/// The object with only the fields that we know; `None` for another kind.
pub fn decode(object: &Value) -> Decoded {
    DECODERS.iter().find_map(|decode| decode(object))
}
