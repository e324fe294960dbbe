//! The flags that say which cluster to call and as whom, read as kubectl reads them.

mod proxy;

use std::{env, ffi::OsString, fs, time::Duration};

use anyhow::{Context as _, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use http::Uri;
use kube::{
    Config,
    config::{AuthInfo, Cluster, Context, Kubeconfig},
};
use x509_parser::pem::Pem;

const NO_SERVER: &str = "no cluster is named; set KUBECONFIG, or pass --kubeconfig or --server";

#[derive(clap::Args)]
#[group(id = "access")]
#[command(next_help_heading = "Connection, as in kubectl")]
pub struct Access {
    /// A kubeconfig file [default: $KUBECONFIG, then ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<OsString>,
    /// A context in the kubeconfig
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// A cluster in the kubeconfig
    #[arg(long, global = true, value_name = "NAME", hide_short_help = true)]
    cluster: Option<String>,
    /// A user in the kubeconfig
    #[arg(long, global = true, value_name = "NAME", hide_short_help = true)]
    user: Option<String>,
    /// The API server's address
    #[arg(long, short, global = true, value_name = "URL", hide_short_help = true)]
    server: Option<String>,
    /// A bearer token
    #[arg(long, global = true, hide_short_help = true)]
    token: Option<String>,
    /// The CA that vouches for the server
    #[arg(long, global = true, value_name = "FILE", hide_short_help = true)]
    certificate_authority: Option<String>,
    /// A client certificate
    #[arg(
        long,
        global = true,
        value_name = "FILE",
        requires = "client_key",
        hide_short_help = true
    )]
    client_certificate: Option<String>,
    /// Its key
    #[arg(long, global = true, value_name = "FILE", hide_short_help = true)]
    client_key: Option<String>,
    /// The name that the server's certificate must have
    #[arg(long, global = true, value_name = "NAME", hide_short_help = true)]
    tls_server_name: Option<String>,
    /// Accept any certificate from the server
    #[arg(long, global = true, num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "true")]
    #[arg(value_name = "BOOL", hide_short_help = true)]
    insecure_skip_tls_verify: Option<bool>,
    /// How long to wait for the server, such as 30s; 0 for no limit
    #[arg(long, global = true, value_name = "DURATION", default_value = "1m")]
    #[arg(value_parser = timeout, hide_short_help = true)]
    request_timeout: Duration,
    /// Accepted as kubectl has it, with no effect
    #[arg(long = "v", short = 'v', global = true, hide = true)]
    verbosity: Option<u8>,
    /// Accepted as kubectl has it; nothing is cached
    #[arg(long, global = true, hide = true)]
    cache_dir: Option<OsString>,
    /// Accepted as kubectl has it; nothing is compressed
    #[arg(long, global = true, hide = true, num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "true")]
    disable_compression: Option<bool>,
}

/// A bare number is seconds.
fn timeout(text: &str) -> Result<Duration, &'static str> {
    let unit = if text.ends_with(|last: char| last.is_ascii_digit()) {
        "s"
    } else {
        ""
    };
    windlass_api::duration::parse(&format!("{text}{unit}"))
}

/// As in kubectl, an empty flag is none.
fn given(flag: &Option<String>) -> Option<String> {
    flag.clone().filter(|text| !text.is_empty())
}

fn with_scheme(address: String) -> String {
    if address.contains("://") {
        address
    } else {
        format!("http://{address}")
    }
}

impl Access {
    pub fn config(&self) -> anyhow::Result<Config> {
        let chosen = self.choose(&self.read_files()?)?;
        let mut config = match chosen {
            Some(config) => config,
            None => Config::incluster().ok().context(NO_SERVER)?,
        };

        if let Some(token) = given(&self.token) {
            let auth = &mut config.auth_info;
            auth.token = Some(token.into());
            auth.auth_provider = None;
            auth.exec = None;
        }
        // A token that is sent in the clear is lost, so kubectl sends none.
        if config.cluster_url.scheme_str() == Some("http") {
            config.auth_info = AuthInfo::default();
        }

        if self.request_timeout.is_zero() {
            config.read_timeout = None;
        } else {
            let limit = self.request_timeout;
            config.read_timeout = Some(limit);
            config.connect_timeout = Some(
                config
                    .connect_timeout
                    .map_or(limit, |usual| usual.min(limit)),
            );
        }
        config.default_retry = false;
        Ok(config)
    }

    /// A file that the flag names must exist. Any other that does not is passed over.
    fn read_files(&self) -> anyhow::Result<Kubeconfig> {
        let mut paths = Vec::from_iter(env::var_os("KUBECONFIG").iter().flat_map(env::split_paths));
        if paths.iter().all(|path| path.as_os_str().is_empty()) {
            paths.extend(env::home_dir().map(|home| home.join(".kube").join("config")));
        }
        paths.retain(|path| path.exists());
        if let Some(path) = self.kubeconfig.as_ref().filter(|path| !path.is_empty()) {
            paths = vec![path.into()];
        }

        let mut merged = Kubeconfig::default();
        for path in paths {
            let failure = || format!("cannot read the kubeconfig {}", path.display());
            let mut file = Kubeconfig::read_from(&path).with_context(failure)?;
            file.current_context = given(&file.current_context);
            merged = merged.merge(file).with_context(failure)?;
        }
        Ok(merged)
    }

    /// Returns `None` if nothing names a server.
    fn choose(&self, files: &Kubeconfig) -> anyhow::Result<Option<Config>> {
        let context = self.find_context(files)?;
        let cluster = self.override_cluster(self.find_cluster(files, &context)?);
        let user = self.override_user(self.find_user(files, &context)?);
        if cluster.server.is_none() {
            return Ok(None);
        }

        let mut config = configure(&cluster, user)?;
        if let Some(namespace) = given(&context.namespace) {
            config.default_namespace = namespace;
        }
        Ok(Some(config))
    }

    fn find_context(&self, files: &Kubeconfig) -> anyhow::Result<Context> {
        let Some(name) = given(&self.context).or(given(&files.current_context)) else {
            return Ok(Context::default());
        };

        let named = files.contexts.iter().find(|named| named.name == name);
        named
            .and_then(|named| named.context.clone())
            .with_context(|| format!("the kubeconfig has no context {name:?}; check --context"))
    }

    /// A cluster that the flag names must exist. One that only the context names need not.
    fn find_cluster(&self, files: &Kubeconfig, context: &Context) -> anyhow::Result<Cluster> {
        let flag = given(&self.cluster);
        let name = flag.as_ref().unwrap_or(&context.cluster);

        let named = files.clusters.iter().find(|named| named.name == *name);
        ensure!(
            named.is_some() || flag.is_none(),
            "the kubeconfig has no cluster {name:?}"
        );
        Ok(named
            .and_then(|named| named.cluster.clone())
            .unwrap_or_default())
    }

    /// A user that the flag names must exist. One that only the context names need not.
    fn find_user(&self, files: &Kubeconfig, context: &Context) -> anyhow::Result<AuthInfo> {
        let flag = given(&self.user);
        let name = flag
            .as_deref()
            .or(context.user.as_deref())
            .unwrap_or_default();

        let named = files.auth_infos.iter().find(|named| named.name == name);
        ensure!(
            named.is_some() || flag.is_none(),
            "the kubeconfig has no user {name:?}"
        );
        Ok(named
            .and_then(|named| named.auth_info.clone())
            .unwrap_or_default())
    }

    fn override_cluster(&self, mut cluster: Cluster) -> Cluster {
        if given(&self.server).is_some() || given(&self.tls_server_name).is_some() {
            cluster.tls_server_name = given(&self.tls_server_name);
        }
        if given(&self.certificate_authority).is_some()
            || self.insecure_skip_tls_verify == Some(true)
        {
            cluster.certificate_authority = given(&self.certificate_authority);
            cluster.certificate_authority_data = None;
            cluster.insecure_skip_tls_verify = self.insecure_skip_tls_verify;
        }
        cluster.server = given(&self.server)
            .or(given(&cluster.server))
            .map(with_scheme);
        cluster
    }

    fn override_user(&self, mut user: AuthInfo) -> AuthInfo {
        if let Some(path) = given(&self.client_certificate) {
            user.client_certificate = Some(path);
            user.client_certificate_data = None;
        }
        if let Some(path) = given(&self.client_key) {
            user.client_key = Some(path);
            user.client_key_data = None;
        }
        user
    }
}

/// The loader of the kube crate reads the proxy variables in another way than kubectl, and refuses
/// some, so the configuration is built here.
fn configure(cluster: &Cluster, mut user: AuthInfo) -> anyhow::Result<Config> {
    let address = cluster.server.as_deref().unwrap_or_default();
    let server = address
        .parse()
        .ok()
        .filter(|server: &Uri| server.host().is_some_and(|host| !host.is_empty()));
    let server = server
        .with_context(|| format!("the server {address:?} is no URL; give https://HOST:PORT"))?;

    let proxy = given(&cluster.proxy_url).or_else(|| proxy::for_server(&server));
    let mut config = Config::new(server);
    config.proxy_url = proxy
        .map(|proxy| with_scheme(proxy).parse())
        .transpose()
        .context("the proxy is no URL")?;
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify == Some(true);
    config.tls_server_name = given(&cluster.tls_server_name);
    config.root_cert = authorities(cluster)?;

    if let Some(path) = user.token_file.take().filter(|path| !path.is_empty()) {
        let token = fs::read_to_string(&path)
            .with_context(|| format!("cannot read the tokenFile {path}"))?;
        user.token = Some(token.trim().into());
    }
    if let Some(exec) = &mut user.exec
        && exec.provide_cluster_info
    {
        exec.cluster = Some(cluster.try_into()?);
    }
    config.auth_info = user;
    Ok(config)
}

/// Returns `None` if the system's authorities are to be trusted.
fn authorities(cluster: &Cluster) -> anyhow::Result<Option<Vec<Vec<u8>>>> {
    let pem = if let Some(data) = given(&cluster.certificate_authority_data) {
        STANDARD
            .decode(data.trim())
            .context("certificate-authority-data is no base64")?
    } else if let Some(path) = given(&cluster.certificate_authority) {
        fs::read(&path).with_context(|| format!("cannot read the CA {path}"))?
    } else {
        return Ok(None);
    };

    let certificates = Pem::iter_from_buffer(&pem).map(|block| Ok(block?.contents));
    certificates
        .collect::<anyhow::Result<_>>()
        .map(Some)
        .context("the CA is not in PEM format")
}
