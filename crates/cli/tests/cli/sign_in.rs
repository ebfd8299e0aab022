//! Each way to sign in, against the sandbox's token endpoint, which checks signatures and claims.

use std::{
    fs,
    io::{BufRead, BufReader, Read},
    os::unix::fs::PermissionsExt,
    process::Command,
};

use serde_json::{Value, json};

use crate::bed::{Bed, Outcome, words};

const ROBOT: &str = "tester@sandbox.iam.gserviceaccount.com";
const CLOUD: &str = "https://www.googleapis.com/auth/cloud-platform";
const LOGIN_FILE: &str = ".home/.config/bqferry/credentials.json";

fn guarded() -> Bed {
    let bed = Bed::new();
    bed.sql("CREATE TABLE p.d.t AS SELECT 1 AS id");
    bed.set(json!({"require_auth": true}));
    bed
}

fn key(bed: &Bed, kind: &str) -> Value {
    let key = bed.call("POST", "/sandbox/keys", json!({"type": kind}));
    bed.write("key.json", key.to_string());
    key
}

fn last_sign_in(bed: &Bed) -> Value {
    bed.get("/sandbox/sign-ins").as_array().unwrap().last().unwrap().clone()
}

/// Runs `login`, and plays the browser: `visit` gets the consent page's address and returns those to open.
fn log_in(mut login: Command, visit: impl FnOnce(&str) -> Vec<String>) -> Outcome {
    let mut child = login.arg("--no-browser").spawn().unwrap();
    let (mut stderr, mut said) = (BufReader::new(child.stderr.take().unwrap()), String::new());
    stderr.read_line(&mut said).unwrap();
    let browser = reqwest::Client::builder().no_proxy().build().unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    for address in visit(said.split_whitespace().last().unwrap()) {
        runtime.block_on(async { browser.get(address).send().await.unwrap() });
    }
    stderr.read_to_string(&mut said).unwrap();
    Outcome { stderr: said, ..Outcome::of(child) }
}

fn parameter(address: &str, name: &str) -> String {
    reqwest::Url::parse(address).unwrap().query_pairs().find(|(key, _)| key == name).unwrap().1.into()
}

#[test]
fn a_browser_login_is_stored_for_its_owner_alone_and_signs_in() {
    let bed = guarded();
    let client = key(&bed, "oauth_client");
    let outcome = log_in(bed.command(&words("login key.json --scopes bigquery,drive")), |page| {
        vec![format!("{}?state=another&code=planted", parameter(page, "redirect_uri")), page.into()]
    });
    let outcome = outcome.succeeds().says(&["signed in"]);
    assert_eq!(fs::metadata(bed.path(LOGIN_FILE)).unwrap().permissions().mode() & 0o777, 0o600);
    let stored: Value = serde_json::from_str(&bed.read(LOGIN_FILE)).unwrap();
    for secret in [&client["installed"]["client_secret"], &stored["refresh_token"]] {
        assert!(!(outcome.stdout.clone() + &outcome.stderr).contains(secret.as_str().unwrap()));
    }

    assert_eq!(bed.rows(&format!("bq://p/d/t --credentials {LOGIN_FILE}")), ["1"]);
    let scopes = "https://www.googleapis.com/auth/bigquery https://www.googleapis.com/auth/drive";
    assert_eq!(last_sign_in(&bed)["scope"], scopes);
}

#[test]
fn a_login_that_fails_says_why_and_stores_nothing() {
    let bed = guarded();
    let id = key(&bed, "oauth_client")["installed"]["client_id"].as_str().unwrap().to_owned();
    let declined = |page: &str| {
        vec![format!("{}?state={}&error=access_denied", parameter(page, "redirect_uri"), parameter(page, "state"))]
    };
    log_in(bed.command(&words("login key.json")), declined).exits(2).says(&["access_denied"]);

    let unticked = |page: &str| vec![page.replace("+https%3A%2F%2Fwww.googleapis.com%2Fauth%2Fdrive", "")];
    let login = bed.command(&words("login key.json --scopes bigquery,drive"));
    log_in(login, unticked).exits(2).says(&["auth/drive was not granted"]);

    let mut login = bed.command(&["login", "--client-id", &id]);
    login.env("BQFERRY_CLIENT_SECRET", "not-the-secret");
    let outcome = log_in(login, |page| vec![page.into()]).exits(2).says(&["signing in failed"]);
    assert!(!outcome.stderr.contains("not-the-secret"));
    assert!(!bed.path(LOGIN_FILE).exists());
}

#[test]
fn a_key_signs_in_as_itself_or_as_the_account_that_it_impersonates() {
    let bed = guarded();
    key(&bed, "service_account");
    bed.run("ls bq://p").exits(2);
    assert_eq!(bed.rows("bq://p/d/t --credentials key.json"), ["1"]);
    assert_eq!(last_sign_in(&bed), json!({"account": ROBOT, "scope": CLOUD, "by": null}));

    let line = "bq://p/d/t --credentials key.json --impersonate etl@p.iam.gserviceaccount.com";
    assert_eq!(bed.rows(line), ["1"]);
    assert_eq!(last_sign_in(&bed), json!({"account": "etl@p.iam.gserviceaccount.com", "scope": CLOUD, "by": ROBOT}));
    bed.deny("iam.serviceAccounts.getAccessToken");
    bed.run(&format!("schema {line}")).exits(2).says(&["roles/iam.serviceAccountTokenCreator"]);
}

#[test]
fn a_key_acts_as_a_user_with_chosen_scopes() {
    let bed = guarded();
    key(&bed, "service_account");
    assert_eq!(bed.rows("bq://p/d/t --credentials key.json --subject user@example.com --scopes bigquery"), ["1"]);
    let scope = "https://www.googleapis.com/auth/bigquery";
    assert_eq!(last_sign_in(&bed), json!({"account": "user@example.com", "scope": scope, "by": ROBOT}));
}

#[test]
fn a_workload_trades_its_platforms_token() {
    let bed = guarded();
    let mut file = key(&bed, "external_account");
    bed.write("platform-token", file["subject_token"].take().as_str().unwrap());
    file["credential_source"] = json!({"file": bed.path("platform-token")});
    bed.write("key.json", file.to_string());
    assert_eq!(bed.rows("bq://p/d/t --credentials key.json"), ["1"]);
    assert_eq!(last_sign_in(&bed)["account"], file["audience"]);

    bed.write("platform-token", "a-stale-token");
    let outcome = bed.run("ls bq://p --credentials key.json").exits(2).says(&["signing in failed"]);
    assert!(!outcome.stderr.contains("a-stale-token"));
}

#[test]
fn a_wrong_signature_or_secret_is_refused_without_being_shown() {
    let bed = guarded();
    let mut forged = key(&bed, "service_account");
    forged["private_key"] = key(&Bed::new(), "service_account")["private_key"].take();
    let mut revoked = key(&bed, "authorized_user");
    revoked["refresh_token"] = "a-revoked-token".into();
    for (file, cause) in [(forged, "Invalid JWT Signature"), (revoked, "expired or revoked")] {
        bed.write("key.json", file.to_string());
        let outcome = bed.run("ls bq://p --credentials key.json").exits(2).says(&[cause]);
        assert!(!outcome.stderr.contains("PRIVATE KEY") && !outcome.stderr.contains("a-revoked-token"));
    }
}
