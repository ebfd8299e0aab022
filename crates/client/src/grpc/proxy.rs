//! Reaching the Storage API through the proxy that REST calls use.

use http::Uri;
// reqwest switches these parts of hyper-util on, and reads the same variables with them.
use hyper_util::client::{
    legacy::connect::{HttpConnector, proxy::Tunnel},
    proxy::matcher::Matcher,
};

use super::KEEP_ALIVE;

pub(crate) type Proxy = Tunnel<HttpConnector>;

/// `None` if `rules` exempt the address, or name a kind of proxy other than plain HTTP.
pub(crate) fn proxy_for(url: &str, rules: &Matcher) -> Option<Proxy> {
    let proxy = rules.intercept(&url.parse::<Uri>().ok()?).filter(|proxy| proxy.uri().scheme_str() == Some("http"))?;
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    connector.set_keepalive(Some(KEEP_ALIVE));
    let tunnel = Tunnel::new(proxy.uri().clone(), connector);
    Some(proxy.basic_auth().cloned().into_iter().fold(tunnel, Tunnel::with_auth))
}
