//! The API server's OpenAPI documents, of which there is one for each `apiVersion`.

use std::collections::HashMap;

use kube::Client;
use serde::Deserialize;
use windlass_api::openapi::{Document, Schemas};

use crate::{ApiResult, rest::Url};

#[derive(Deserialize)]
pub struct Index {
    paths: HashMap<String, Listed>,
}

#[derive(Deserialize)]
struct Listed {
    #[serde(rename = "serverRelativeURL")]
    url: String,
}

impl Index {
    pub async fn read(client: &Client) -> ApiResult<Self> {
        Url::raw("/openapi/v3").require(client).await
    }

    /// The URL changes whenever the document does.
    pub fn url_of(&self, api_version: &str) -> Option<&str> {
        Some(&self.paths.get(&Schemas::path_of(api_version))?.url)
    }

    pub async fn document(
        &self,
        client: &Client,
        api_version: &str,
    ) -> ApiResult<Option<Document>> {
        // Without its hash, a URL cannot be out of date and redirect.
        let Some(path) = self
            .url_of(api_version)
            .and_then(|url| url.split('?').next())
        else {
            return Ok(None);
        };
        Url::raw(path).get(client).await
    }
}
