//! Requests with raw JSON bodies, for objects that must not pass through a typed struct.

use http::{Method, Request, header::CONTENT_TYPE};
use kube::{Client, api::ApiResource};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{
    Deserialize, Serialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::{Value, value::RawValue};

use windlass_api::{FIELD_MANAGER, resources::Resource};

use crate::{ApiError, ApiResult};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// The kinds of patch, by content type.
#[derive(Clone, Copy)]
pub enum Patch {
    Merge,
    Strategic,
    /// A list of operations.
    Json,
    /// Server-side apply. It takes over fields that others have written.
    Apply,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page<T> {
    #[serde(default)]
    api_version: String,
    #[serde(default)]
    kind: String,
    #[serde(default)]
    metadata: Value,
    items: Option<Vec<T>>,
}

/// What the API server would have stored, and what it warns of.
pub struct DryRun {
    pub object: Value,
    pub warnings: Vec<String>,
}

/// A URL of the API server. Names are escaped, but the API server splits the path at an escaped
/// `/` too, so a schema must keep that out of a name that a user gives.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Url(String);

impl Url {
    pub fn raw(path: &str) -> Self {
        Self(path.to_owned())
    }

    fn version(api_version: &str) -> Self {
        match api_version.split_once('/') {
            Some((group, version)) => Self::raw("/apis").join(group).join(version),
            None => Self::raw("/api").join(api_version),
        }
    }

    /// The objects of the whole cluster.
    pub fn all(resource: Resource) -> Self {
        Self::version(resource.api_version).join(resource.plural)
    }

    /// The objects of one namespace.
    pub fn within(resource: Resource, namespace: &str) -> Self {
        Self::discovered(resource.api_version, resource.plural, namespace)
    }

    /// A collection of a resource that is known only at run time. As in an object's metadata, an
    /// empty `namespace` stands for the whole cluster.
    pub fn discovered(api_version: &str, plural: &str, namespace: &str) -> Self {
        let mut url = Self::version(api_version);
        if !namespace.is_empty() {
            url = url.join("namespaces").join(namespace);
        }
        url.join(plural)
    }

    pub fn of(resource: &ApiResource, namespace: &str) -> Self {
        Self::discovered(&resource.api_version, &resource.plural, namespace)
    }

    /// Adds a name or a subresource.
    pub fn join(mut self, segment: &str) -> Self {
        self.0.push('/');
        self.0.extend(utf8_percent_encode(segment, ESCAPED));
        self
    }

    pub fn query(mut self, key: &str, value: &str) -> Self {
        let separator = if self.0.contains('?') { "&" } else { "?" };
        self.0.extend([separator, key, "="]);
        self.0.extend(utf8_percent_encode(value, ESCAPED));
        self
    }

    fn request(
        self,
        method: Method,
        content_type: &str,
        body: Option<&impl Serialize>,
    ) -> ApiResult<Request<Vec<u8>>> {
        let body = body
            .map(serde_json::to_vec)
            .transpose()
            .map_err(kube::Error::SerdeError)?;
        let request = Request::builder()
            .method(method)
            .uri(self.0)
            .header(CONTENT_TYPE, content_type)
            .body(body.unwrap_or_default());
        Ok(request.map_err(kube::Error::HttpError)?)
    }

    async fn send<T: DeserializeOwned>(
        self,
        client: &Client,
        method: Method,
        content_type: &str,
        body: Option<&Value>,
    ) -> ApiResult<T> {
        let request = self.request(method, content_type, body)?;
        Ok(client.request(request).await?)
    }

    /// As `get`, but with the server's words for what is not there.
    pub async fn require<T: DeserializeOwned>(self, client: &Client) -> ApiResult<T> {
        self.send(client, Method::GET, "application/json", None)
            .await
    }

    /// Returns `None` if there is no such object.
    pub async fn get<T: DeserializeOwned>(self, client: &Client) -> ApiResult<Option<T>> {
        absent_is_none(self.require(client).await)
    }

    pub async fn post<T: DeserializeOwned>(self, client: &Client, body: &Value) -> ApiResult<T> {
        self.send(client, Method::POST, "application/json", Some(body))
            .await
    }

    /// As `post`, for a caller that has no use for the stored object.
    pub async fn create(self, client: &Client, body: &impl Serialize) -> ApiResult<()> {
        let request = self.request(Method::POST, "application/json", Some(body))?;
        client.request_text(request).await?;
        Ok(())
    }

    pub async fn put(self, client: &Client, body: &Value) -> ApiResult<Value> {
        self.send(client, Method::PUT, "application/json", Some(body))
            .await
    }

    pub async fn patch<T: DeserializeOwned>(
        self,
        client: &Client,
        kind: Patch,
        body: &Value,
    ) -> ApiResult<T> {
        let (url, content_type) = match kind {
            Patch::Merge => (self, "application/merge-patch+json"),
            Patch::Json => (self, "application/json-patch+json"),
            Patch::Strategic => (self, "application/strategic-merge-patch+json"),
            Patch::Apply => (
                self.query("fieldManager", FIELD_MANAGER)
                    .query("force", "true"),
                "application/apply-patch+yaml",
            ),
        };
        url.send(client, Method::PATCH, content_type, Some(body))
            .await
    }

    /// Tries a merge patch without storing it. Returns the API server's warnings, or `None` if it
    /// refuses.
    pub async fn rehearse(self, client: &Client, patch: &Value) -> ApiResult<Option<Vec<String>>> {
        let url = self
            .query("dryRun", "All")
            .query("fieldManager", FIELD_MANAGER);
        let request = url.request(Method::PATCH, "application/merge-patch+json", Some(patch))?;
        let response = client.send(request.map(Into::into)).await?;
        if !response.status().is_success() {
            return Ok(None);
        }

        let warnings = response
            .headers()
            .get_all(http::header::WARNING)
            .iter()
            .map(|warning| String::from_utf8_lossy(warning.as_bytes()).into_owned())
            .collect();
        Ok(Some(warnings))
    }

    /// Tries a POST or a PUT of a whole object without storing it.
    pub async fn dry_run(self, client: &Client, method: Method, body: &Value) -> ApiResult<DryRun> {
        let url = self.query("dryRun", "All");
        let request = url.request(method, "application/json", Some(body))?;
        let (head, body) = client.send(request.map(Into::into)).await?.into_parts();
        let body = body.collect_bytes().await?;

        if !head.status.is_success() {
            let status = serde_json::from_slice(&body).map_err(kube::Error::SerdeError)?;
            return Err(kube::Error::Api(status).into());
        }

        let mut warnings = Vec::new();
        for header in head.headers.get_all(http::header::WARNING) {
            // The text is in quotes, after a code and the name of an agent.
            let header = String::from_utf8_lossy(header.as_bytes());
            let quoted = header.splitn(3, ' ').last().unwrap_or_default();
            warnings.push(serde_json::from_str(quoted).unwrap_or_else(|_| quoted.to_owned()));
        }
        Ok(DryRun {
            object: serde_json::from_slice(&body).map_err(kube::Error::SerdeError)?,
            warnings,
        })
    }

    /// `preconditions` may hold a `uid` and a `resourceVersion`. An object that is gone is no
    /// error.
    pub async fn delete(self, client: &Client, preconditions: Value) -> ApiResult<()> {
        self.delete_with(client, &serde_json::json!({"preconditions": preconditions}))
            .await
    }

    pub async fn delete_with(self, client: &Client, options: &Value) -> ApiResult<()> {
        absent_is_none(self.delete_existing(client, options).await)?;
        Ok(())
    }

    /// As `delete_with`, but an object that is gone is an error.
    pub async fn delete_existing(self, client: &Client, options: &Value) -> ApiResult<()> {
        self.send::<IgnoredAny>(client, Method::DELETE, "application/json", Some(options))
            .await?;
        Ok(())
    }

    /// Hands each object of a collection to `visit`, a page at a time. Returns false if the
    /// resource does not exist.
    pub async fn list(self, client: &Client, mut visit: impl FnMut(Value)) -> ApiResult<bool> {
        // One tenant's object that nests too deeply must not hide all the others.
        let visit = |object: Option<Value>| match object {
            Some(object) => visit(object),
            None => tracing::warn!(list = self.0, "cannot read an object"),
        };
        self.list_with(client, |raw| serde_json::from_str(raw.get()), visit)
            .await
    }

    /// As `list`, but `parse` reads each object, and `visit` gets `None` for one that it cannot.
    pub async fn list_with(
        &self,
        client: &Client,
        parse: impl Fn(&RawValue) -> serde_json::Result<Value>,
        mut visit: impl FnMut(Option<Value>),
    ) -> ApiResult<bool> {
        let unpack = |page: &mut Page<Box<RawValue>>| {
            for item in page.items.take().into_iter().flatten() {
                let Ok(mut item @ Value::Object(_)) = parse(&item) else {
                    visit(None);
                    continue;
                };

                // The items of a built-in list do not repeat their kind.
                item["apiVersion"] = page.api_version.as_str().into();
                item["kind"] = page.kind.strip_suffix("List").unwrap_or(&page.kind).into();
                visit(Some(item));
            }
        };
        self.pages(client, unpack).await
    }

    /// Reads a whole collection through a view that every object fits. What the view leaves out
    /// may nest to any depth.
    pub async fn list_as<T: DeserializeOwned>(self, client: &Client) -> ApiResult<Vec<T>> {
        let mut all = Vec::new();
        self.pages(client, |page| {
            all.extend(page.items.take().into_iter().flatten())
        })
        .await?;
        Ok(all)
    }

    async fn pages<T: DeserializeOwned>(
        &self,
        client: &Client,
        mut visit: impl FnMut(&mut Page<T>),
    ) -> ApiResult<bool> {
        let mut token = String::new();
        loop {
            // The API server takes the first limit, so one that the caller has given holds.
            let url = self.clone().query("limit", "250").query("continue", &token);
            let mut page = match url.require::<Page<T>>(client).await {
                // Only the first page can say that the resource does not exist. After it, a 404
                // means that we have a part of the list.
                Err(ApiError::NotFound(_)) if token.is_empty() => return Ok(false),
                outcome => outcome?,
            };
            visit(&mut page);

            match page.metadata["continue"].as_str() {
                Some(next) if !next.is_empty() => next.clone_into(&mut token),
                _ => return Ok(true),
            }
        }
    }
}

fn absent_is_none<T>(outcome: ApiResult<T>) -> ApiResult<Option<T>> {
    match outcome {
        Err(ApiError::NotFound(_)) => Ok(None),
        other => other.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::mock::{self, Answer};

    #[tokio::test]
    async fn a_resource_that_is_not_served_has_no_objects() {
        let client = mock::client(|_| Answer::NotFound);

        let listed = Url::raw("/things").list_as::<Value>(&client).await;
        assert!(listed.unwrap().is_empty());
    }

    #[tokio::test]
    async fn a_list_that_loses_its_second_page_is_an_error() {
        let client = mock::client(|query| {
            if query.ends_with("continue=second") {
                Answer::NotFound
            } else {
                Answer::Json(json!({"metadata": {"continue": "second"}, "items": [{}]}))
            }
        });

        let viewed = Url::raw("/things").list_as::<Value>(&client).await;
        assert!(matches!(viewed, Err(ApiError::NotFound(_))));
        let visited = Url::raw("/things").list(&client, drop).await;
        assert!(matches!(visited, Err(ApiError::NotFound(_))));
    }

    #[test]
    fn a_name_stays_one_segment() {
        let url = Url::within(windlass_api::resources::REPLICA_SETS, "a")
            .join("../../secrets/x?y#z")
            .query("q", "a&b=c");
        assert_eq!(
            url.0,
            "/apis/apps/v1/namespaces/a/replicasets/..%2F..%2Fsecrets%2Fx%3Fy%23z?q=a%26b%3Dc"
        );
    }
}
