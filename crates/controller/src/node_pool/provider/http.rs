//! A team's own machine API. `docs/scaling.md` has the protocol.

use std::collections::HashSet;

use base64::{Engine, engine::general_purpose::STANDARD};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use windlass_api::{decode::typed, json::Lenient, resources, v1alpha1::HttpProvider};
use windlass_client::rest::Url;
use windlass_server::{
    lease::Leadership,
    outside::{Endpoint, Method},
};

use super::{Fault, Listed, Listing};
use crate::{context::Context, node_pool::Pool};

/// With these bounds the status stays within what etcd stores.
const MAX_MACHINES: usize = 2500;
const MAX_ID: usize = 200;

pub struct MachineApi {
    endpoint: Endpoint,
    leadership: Leadership,
    pool: String,
    template: Value,
}

async fn read_secret(context: &Context, home: &str, name: &str) -> Result<Value, Fault> {
    let url = Url::within(resources::SECRETS, home).join(name);
    url.require(&context.client).await.map_err(|error| {
        let advice =
            format!("create it in {home}, and list it in the chart's controller.providerSecrets");
        Fault::Refused(format!("spec.provider.http.secretName: {error}; {advice}"))
    })
}

impl MachineApi {
    pub async fn open(
        context: &Context,
        home: &str,
        pool: &Pool,
        spec: &HttpProvider,
    ) -> Result<Self, Fault> {
        let secret = match &spec.secret_name {
            None => Value::Null,
            Some(name) => read_secret(context, home, name).await?,
        };
        let [ca, token] =
            ["ca.crt", "token"].map(|key| STANDARD.decode(secret["data"][key].as_str()?).ok());
        Ok(Self {
            endpoint: Endpoint::with_secret(&spec.url, ca, token),
            leadership: context.leadership.clone(),
            pool: pool.metadata.name.clone(),
            template: json!(pool.spec.template),
        })
    }

    async fn call(
        &self,
        method: Method,
        suffix: &str,
        body: Option<Value>,
    ) -> Result<Value, Fault> {
        if !self.leadership.is_leader() {
            return Err(Fault::Stale);
        }

        let is_deletion = method == Method::DELETE;
        let body = body
            .map(|json| json.to_string().into_bytes())
            .unwrap_or_default();
        let outcome = self
            .endpoint
            .call(method, suffix, "application/json", body)
            .await;
        let (status, answer) = outcome.map_err(|error| {
            Fault::Unknown(format!("the provider cannot be reached: {error:#}"))
        })?;

        let said = format!(
            "the provider answered with status {status} {:.300}",
            answer["message"].text()
        )
        .trim_end()
        .to_owned();
        match status {
            200..300 => Ok(answer),
            404 if is_deletion => Ok(answer),
            429 => Err(Fault::Quota(said)),
            408 | 500.. => Err(Fault::Unknown(said)),
            _ => Err(Fault::Refused(said)),
        }
    }

    /// An answer that is not wholly understood is never taken for a list with fewer machines.
    pub async fn list(&self) -> Result<Listing, Fault> {
        let answer = self
            .call(Method::GET, &format!("/machines?pool={}", self.pool), None)
            .await?;

        let bad =
            |why: String| Fault::Refused(format!("the provider's list is unusable: {why:.300}"));
        let machines: Vec<Listed> =
            typed(&answer["machines"]).map_err(|error| bad(error.under("machines").to_string()))?;

        let mut ids = HashSet::new();
        for machine in &machines {
            let is_long = [&machine.id, &machine.key, &machine.provider_id]
                .iter()
                .any(|text| text.len() > MAX_ID);
            // An ID goes into a URL's path, where dots alone would name another path.
            let is_blank = machine.id.trim_matches('.').is_empty();
            if is_long || is_blank || !ids.insert(&machine.id) {
                return Err(bad(format!(
                    "{:?}: an id must be unique, and id, key and providerID at most {MAX_ID} bytes",
                    machine.id
                )));
            }
        }
        if machines.len() > MAX_MACHINES {
            return Err(bad(format!("it has more than {MAX_MACHINES} machines")));
        }

        Ok(Listing {
            machines,
            ..Listing::default()
        })
    }

    pub async fn ensure(&self, key: &str) -> Result<(), Fault> {
        let body = json!({"pool": self.pool, "key": key, "template": self.template});
        self.call(Method::POST, "/machines", Some(body))
            .await
            .map(drop)
    }

    pub async fn delete(&self, id: &str) -> Result<(), Fault> {
        let id = utf8_percent_encode(
            id,
            const { &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_') },
        );
        self.call(Method::DELETE, &format!("/machines/{id}"), None)
            .await
            .map(drop)
    }
}
