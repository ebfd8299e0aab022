//! Who may call the API.

use aws_lc_rs::{
    constant_time::verify_slices_are_equal,
    digest::{Digest, SHA256, digest},
};
use axum::{
    extract::{Request, State},
    http::{HeaderMap, StatusCode, header, uri::Authority},
    middleware::Next,
    response::{IntoResponse, Response},
};
use base64::{Engine, engine::general_purpose::STANDARD};

use super::{PASSWORD, Refusal, is_loopback};

/// Digests have one length, so comparing them tells nothing of the password's.
#[derive(Clone)]
pub struct Password(Digest);

impl Password {
    pub fn new(text: &str) -> Self {
        Self(digest(&SHA256, text.as_bytes()))
    }

    /// By HTTP Basic, under any user name.
    fn is_in(&self, headers: &HeaderMap) -> bool {
        let given = || {
            let (scheme, encoded) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
            let pair = String::from_utf8(STANDARD.decode(encoded.trim()).ok()?).ok()?;
            Some(Self::new(pair.split_once(':').filter(|_| scheme.eq_ignore_ascii_case("basic"))?.1))
        };
        given().is_some_and(|given| verify_slices_are_equal(given.0.as_ref(), self.0.as_ref()).is_ok())
    }
}

pub async fn guard(State(password): State<Option<Password>>, request: Request, next: Next) -> Response {
    let forbid = |message: String| Refusal(StatusCode::FORBIDDEN, message).into_response();
    match password {
        // A browser lets any page post to loopback, or give loopback a name of the page's own.
        _ if request.headers().contains_key(header::ORIGIN) => forbid("Web pages may not call this API".into()),
        None if !names_loopback(&request) => {
            forbid(format!("Without a {PASSWORD}, the host must be a loopback address"))
        }
        Some(password) if !password.is_in(request.headers()) => {
            let refusal = Refusal(StatusCode::UNAUTHORIZED, format!("Give the worker's {PASSWORD} by HTTP Basic"));
            ([(header::WWW_AUTHENTICATE, r#"Basic realm="bqferry""#)], refusal).into_response()
        }
        _ => next.run(request).await,
    }
}

fn names_loopback(request: &Request) -> bool {
    request.headers().get(header::HOST).is_none_or(|host| {
        Authority::try_from(host.as_bytes()).is_ok_and(|named| is_loopback(named.host().trim_matches(['[', ']'])))
    })
}
