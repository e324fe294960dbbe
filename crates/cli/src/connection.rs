//! The cluster that kubectl would talk to.

use kube::Client;
use serde_json::{Value, json};
use windlass_api::version::KubeVersion;

use crate::{kubeconfig::Access, session::Session};

#[derive(clap::Args)]
pub struct Flags {
    /// A user or service account to act as
    #[arg(long = "as", global = true, value_name = "USER")]
    as_user: Option<String>,
    /// A group to act as; repeat it for more
    #[arg(long, global = true, value_name = "GROUP", requires = "as_user")]
    as_group: Vec<String>,
    /// The UID to act as
    #[arg(
        long,
        global = true,
        value_name = "UID",
        requires = "as_user",
        hide_short_help = true
    )]
    as_uid: Option<String>,
    /// The namespace of objects that name none [default: the context's; offline, "default"]
    #[arg(long, short, global = true)]
    namespace: Option<String>,
    /// Answer as this version of Kubernetes does, such as 1.35 [default: the cluster's or the
    /// snapshot's, or else the newest]
    #[arg(long, global = true, value_name = "VERSION")]
    pub kube_version: Option<KubeVersion>,
    #[command(flatten)]
    access: Access,
}

impl Flags {
    /// As in kubectl, an empty namespace counts as none.
    fn namespace_or(&self, otherwise: &str) -> String {
        self.namespace
            .as_deref()
            .filter(|namespace| !namespace.is_empty())
            .unwrap_or(otherwise)
            .to_owned()
    }

    pub fn offline_namespace(&self) -> String {
        self.namespace_or("default")
    }

    /// The `userInfo` that the API server would make of `--as` and `--as-group`.
    pub fn offline_caller(&self) -> Option<Value> {
        let user = self.as_user.as_ref()?;
        Some(user_info(
            user,
            self.as_group.clone(),
            self.as_uid.as_deref(),
        ))
    }

    /// Connects to the cluster, and blocks until `work` is done.
    pub fn connected<T>(
        &self,
        work: impl AsyncFnOnce(Session) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        block_on(async { work(self.session()?).await })
    }

    /// The client can only be made inside a Tokio runtime.
    fn session(&self) -> anyhow::Result<Session> {
        let mut config = self.access.config()?;
        if self.as_user.is_some() {
            config.auth_info.impersonate.clone_from(&self.as_user);
            config.auth_info.impersonate_uid.clone_from(&self.as_uid);
            config.auth_info.impersonate_groups = Some(self.as_group.clone());
        }

        // The API server takes the field manager's name from the user agent.
        let user_agent = concat!("kubectl-windlass/", env!("CARGO_PKG_VERSION"));
        config
            .headers
            .push(("user-agent".parse()?, user_agent.parse()?));

        Ok(Session {
            namespace: self.namespace_or(&config.default_namespace),
            client: Client::try_from(config)?,
        })
    }
}

pub fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    runtime.block_on(work)
}

/// Adds the groups that the API server gives to a user who is impersonated.
pub fn user_info(user: &str, mut groups: Vec<String>, uid: Option<&str>) -> Value {
    let account = user
        .strip_prefix("system:serviceaccount:")
        .and_then(|account| account.split_once(':'));
    if let Some((namespace, _)) = account
        && groups.is_empty()
    {
        groups = vec![
            "system:serviceaccounts".to_owned(),
            format!("system:serviceaccounts:{namespace}"),
        ];
    }

    let implied = match user {
        "system:anonymous" => "system:unauthenticated",
        _ => "system:authenticated",
    };
    if !groups.iter().any(|group| group == implied) {
        groups.push(implied.to_owned());
    }

    let mut user_info = json!({"username": user, "groups": groups});
    if let Some(uid) = uid {
        user_info["uid"] = uid.into();
    }
    user_info
}
