use super::*;
use aws_lc_rs::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use base64::prelude::*;

fn new_table(name: &str) -> Value {
    json!({"tableReference": table(name), "schema": schema("id:INT64")})
}

#[tokio::test]
async fn faults_strike_before_or_after_the_effect() {
    let rig = Rig::new().await;
    let tables = format!("{API}/datasets/d/tables");
    assert!(
        rig.sandbox.call("POST", "/sandbox/faults", json!({"operation": "table.insert", "kind": "cut"})).await.is_err()
    );
    rig.admin("/sandbox/faults", json!({"operation": "tables.insert", "kind": "error"})).await;
    rig.admin("/sandbox/faults", json!({"operation": "tables.*", "kind": "lose_reply", "skip": 1})).await;
    assert_eq!(rig.send("POST", &tables, new_table("t")).await.0, 503);
    assert!(rig.request("POST", &tables).json(&new_table("t")).send().await.is_err());
    assert_eq!(rig.send("POST", &tables, new_table("t")).await.0, 409);
    assert_eq!(rig.admin("/sandbox/stats", Value::Null).await["requests"], json!({"tables.insert": 3}));
    assert_eq!(rig.admin("/sandbox/log", Value::Null).await["entries"][0]["body"], new_table("t"));

    rig.admin("/sandbox/faults", json!({"kind": "job_error", "reason": "quotaExceeded"})).await;
    assert_eq!(rig.load("t", json!({}), "1").await["status"]["errorResult"]["reason"], "quotaExceeded");
    rig.set(json!({"discard": true})).await;
    assert_eq!(rig.load("t", json!({}), "not a number").await["statistics"]["load"], json!({"inputFiles": "1"}));
    assert_eq!(rig.rows("t").await, json!([]));
}

#[tokio::test]
async fn a_held_request_lands_after_its_client_has_gone() {
    let rig = Rig::new().await;
    rig.set(json!({"latency_ms": 2, "link_mbps": 100})).await;
    rig.admin("/sandbox/faults", json!({"kind": "hold"})).await;
    let tables = format!("{API}/datasets/d/tables");
    let client = tokio::spawn(rig.request("POST", &tables).json(&new_table("t")).send());
    assert_eq!(rig.admin("/sandbox/held?wait_seconds=30", Value::Null).await["held"], 1);
    client.abort();
    assert_eq!(rig.send("GET", &format!("{tables}/t"), Value::Null).await.0, 404);
    rig.admin("/sandbox/release", json!({})).await;
    let landed = async { while rig.send("GET", &format!("{tables}/t"), Value::Null).await.0 != 200 {} };
    tokio::time::timeout(std::time::Duration::from_secs(30), landed).await.unwrap();
}

fn assertion(key: &Value, audience: &str) -> String {
    let pem: String = key["private_key"].as_str().unwrap().lines().filter(|line| !line.starts_with('-')).collect();
    let pair = RsaKeyPair::from_pkcs8(&BASE64_STANDARD.decode(pem).unwrap()).unwrap();
    let now = chrono::Utc::now().timestamp();
    let claims =
        json!({"iss": key["client_email"], "scope": "bigquery", "aud": audience, "iat": now, "exp": now + 3600});
    let signed =
        [json!({"alg": "RS256"}), claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let mut signature = vec![0; pair.public_modulus_len()];
    pair.sign(&RSA_PKCS1_SHA256, &aws_lc_rs::rand::SystemRandom::new(), signed.as_bytes(), &mut signature).unwrap();
    format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature))
}

#[tokio::test]
async fn tokens_need_a_true_signature_and_expire() {
    let rig = Rig::new().await;
    rig.set(json!({"require_auth": true})).await;
    let key = rig.admin("/sandbox/keys", json!({})).await;
    let grant = |jwt: String| {
        reply(
            rig.request("POST", "/token")
                .form(&[("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer"), ("assertion", &jwt)]),
        )
    };
    let (good, misdirected) = (assertion(&key, "https://oauth2.googleapis.com/token"), assertion(&key, "elsewhere"));
    let forged = format!("{}.{}", good.rsplit_once('.').unwrap().0, misdirected.rsplit_once('.').unwrap().1);
    assert_eq!((grant(forged).await.0, grant(misdirected).await.0), (400, 400));
    let token = grant(good).await.1["access_token"].take();
    let list = || rig.request("GET", &format!("{API}/datasets"));
    assert_eq!(reply(list()).await.0, 401);
    assert_eq!(reply(list().bearer_auth(token.as_str().unwrap())).await.0, 200);
    rig.advance(3600).await;
    assert_eq!(reply(list().bearer_auth(token.as_str().unwrap())).await.0, 401);
}

#[tokio::test]
async fn a_dropped_sandbox_frees_its_port() {
    let sandbox = Sandbox::start(Options::default()).await.unwrap();
    let address = sandbox.url().trim_start_matches("http://").to_owned();
    drop(sandbox);
    let closed = async { while tokio::net::TcpStream::connect(&address).await.is_ok() {} };
    tokio::time::timeout(std::time::Duration::from_secs(30), closed).await.unwrap();
}
