use aws_lc_rs::{
    encoding::AsDer,
    rsa::{KeyPair, KeySize},
    signature::{KeyPair as _, RSA_PKCS1_2048_8192_SHA256, UnparsedPublicKey},
};
use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use bqferry_model::{Error, ErrorKind};

use super::*;

/// Issues `token-N` for the Nth request, and answers any other with an empty list unless `refused`.
async fn issuer(lifetime: u64, refused: fn(&Seen) -> bool) -> Mock {
    Mock::start(move |seen| {
        let (request, token) = (seen.last()?, format!("token-{}", seen.len()));
        match request.uri.as_str() {
            uri if uri.ends_with("/token") => ok(json!({"access_token": token, "expires_in": lifetime})),
            uri if uri.ends_with(":generateAccessToken") => ok(json!({"accessToken": token})),
            uri if uri.ends_with("/email") => Some("vm@p.iam.gserviceaccount.com".into_response()),
            uri if uri.ends_with("/project-id") => Some("home".into_response()),
            _ if refused(request) => refuse(401, "authError", "bad token"),
            _ => ok(json!({})),
        }
    })
    .await
}

fn user() -> Credentials {
    Credentials::refresh_token("id", "hush-secret", "hush-token")
}

fn bearers(mock: &Mock) -> Vec<String> {
    mock.seen().iter().filter_map(|seen| Some(seen.header("authorization").strip_prefix("Bearer ")?.into())).collect()
}

#[tokio::test]
async fn a_key_signs_its_claims_for_its_own_token_uri() {
    let (tokens, api) = (issuer(3600, |_| false).await, issuer(3600, |_| false).await);
    let key = KeyPair::generate(KeySize::Rsa2048).unwrap();
    let body = STANDARD.encode(key.as_der().unwrap().as_ref());
    let pem = format!("-----BEGIN PRIVATE KEY-----\\n{body}\\n-----END PRIVATE KEY-----\\n");
    let file = json!({
        "type": "service_account", "client_email": "etl@p.iam.gserviceaccount.com", "private_key": pem,
        "project_id": "p", "quota_project_id": "q", "token_uri": format!("{}/token", tokens.url),
    });
    let credentials = Credentials::from_json(&format!("\u{feff}{file}")).unwrap();
    let client = client(&api.url, credentials.with_subject("u@example.com").with_scopes(["bigquery"]), patient());
    client.list_projects().await.unwrap();

    let form = String::from_utf8(tokens.seen()[0].body.to_vec()).unwrap();
    let (signed, signature) = form.split_once("assertion=").unwrap().1.rsplit_once('.').unwrap();
    let public = UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, key.public_key().as_ref());
    public.verify(signed.as_bytes(), &URL_SAFE_NO_PAD.decode(signature).unwrap()).unwrap();
    let claims = URL_SAFE_NO_PAD.decode(signed.split_once('.').unwrap().1).unwrap();
    let claims: Value = serde_json::from_slice(&claims).unwrap();
    let expected = json!({
        "iss": "etl@p.iam.gserviceaccount.com", "sub": "u@example.com", "aud": "https://oauth2.googleapis.com/token",
        "scope": "https://www.googleapis.com/auth/bigquery",
        "iat": claims["iat"], "exp": claims["iat"].as_i64().unwrap() + 3600,
    });
    assert_eq!(claims, expected);
    assert_eq!((bearers(&api), api.seen()[0].header("x-goog-user-project")), (vec!["token-1".into()], "q"));
    assert_eq!(client.account().unwrap(), "u@example.com");
}

#[tokio::test]
async fn a_token_is_shared_until_it_ends() {
    for (lifetime, expected) in [(3600, ["token-1", "token-1"]), (0, ["token-1", "token-3"])] {
        let mock = issuer(lifetime, |_| false).await;
        let client = client(&mock.url, user(), patient());
        client.list_projects().await.unwrap();
        client.clone().list_projects().await.unwrap();
        assert_eq!(bearers(&mock), expected);
    }
}

#[tokio::test]
async fn a_refused_token_is_renewed_once() {
    let mock = issuer(3600, |seen| seen.header("authorization") == "Bearer token-1").await;
    client(&mock.url, user(), patient()).list_projects().await.unwrap();
    assert_eq!(bearers(&mock), ["token-1", "token-3"]);

    let mock = issuer(3600, |_| true).await;
    let error = client(&mock.url, user(), patient()).list_projects().await.unwrap_err();
    assert_eq!((Error::from(error).kind, bearers(&mock).len()), (ErrorKind::Denied, 2));
}

#[tokio::test]
async fn impersonation_trades_the_base_token() {
    let mock = issuer(3600, |_| false).await;
    client(&mock.url, user().impersonating("via@x, goal@x"), patient()).list_projects().await.unwrap();
    assert_eq!(bearers(&mock), ["token-1", "token-2"]);
    assert_eq!(mock.seen()[1].uri, "/v1/projects/-/serviceAccounts/goal%40x:generateAccessToken");
    assert_eq!(mock.seen()[1].json()["delegates"], json!(["projects/-/serviceAccounts/via@x"]));
}

#[tokio::test]
async fn a_metadata_server_gives_the_token_and_the_account() {
    let mock = issuer(3600, |_| false).await;
    let client = client(&mock.url, Credentials::metadata_server(&mock.url["http://".len()..]), patient());
    client.list_projects().await.unwrap();
    assert_eq!(bearers(&mock), ["token-2"]);
    assert_eq!(mock.seen()[1].header("metadata-flavor"), "Google");
    assert_eq!(client.account().unwrap(), "vm@p.iam.gserviceaccount.com");
}

#[tokio::test]
async fn an_external_account_trades_its_subject_token() {
    let mock = Mock::start(|_| {
        let issued = "urn:ietf:params:oauth:token-type:access_token";
        ok(json!({"access_token": "traded", "issued_token_type": issued, "token_type": "Bearer", "expires_in": 3600}))
    })
    .await;
    let subject = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&subject, "from-the-platform").unwrap();
    let mut file = json!({
        "type": "external_account", "audience": "pool", "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "token_url": format!("{}/token", mock.url), "credential_source": {"file": subject.path()},
    });
    client(&mock.url, Credentials::from_json(&file.to_string()).unwrap(), patient()).list_projects().await.unwrap();
    assert!(String::from_utf8_lossy(&mock.seen()[0].body).contains("from-the-platform"));
    assert_eq!(bearers(&mock), ["traded"]);

    file["token_url"] = "https://sts.googleapis.com.example/token".into();
    assert!(Credentials::from_json(&file.to_string()).unwrap_err().message.contains("would send secrets"));
}

#[tokio::test]
async fn secrets_reach_no_output() {
    let mut outputs = vec![format!("{:?}", user())];
    for text in [
        r#""hush""#,
        r#"{"type": "hush"}"#,
        r#"{"private_key": "hush" "#,
        r#"{"type": "service_account", "client_email": "e", "private_key": "hush"}"#,
    ] {
        outputs.push(format!("{:?}", Credentials::from_json(text).unwrap_err()));
        outputs.push(format!("{:?}", Credentials::from_file(text).unwrap_err()));
    }
    let quoting = |seen: &[Seen]| json!({"error": "invalid_grant", "error_description": format!("{:?}", seen[0].body)});
    let mock =
        Mock::start(move |seen| Some((StatusCode::BAD_REQUEST, quoting(seen).to_string()).into_response())).await;
    let client = client(&mock.url, user(), patient());
    outputs.push(format!("{client:?} {:?}", client.list_projects().await.unwrap_err()));
    assert!(outputs.iter().all(|output| !output.contains("hush")), "{outputs:?}");
}
