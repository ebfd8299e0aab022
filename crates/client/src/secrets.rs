//! Takes secrets out of what a server says, since a refusal can quote the request.

use crate::rest::http::escape;

const HIDDEN: &str = "[secret]";
/// What stands before a secret in a request, in lower case. These also find one that is cut short or unknown to us.
const LEADS: [&str; 4] = ["bearer ", "authorization: basic ", "ya29.", " eyj"];
/// The fields of a form, a query or a JSON body that hold one.
const FIELDS: [&str; 8] = [
    "access_token",
    "assertion",
    "client_secret",
    "code_verifier",
    "refresh_token",
    "subject_token",
    "subjecttoken",
    "upload_id",
];
/// Shorter than this, it is a word of the message, as in "Bearer token is missing".
const SHORTEST: usize = 8;

/// Hides these values, also as a form would spell them.
pub(crate) fn without_known(text: &str, secrets: &[&str]) -> String {
    let hide = |text: String, secret: &&str| text.replace(secret, HIDDEN).replace(&escape(secret).to_string(), HIDDEN);
    secrets.iter().filter(|secret| !secret.is_empty()).fold(text.to_owned(), hide)
}

/// Hides whatever has the place or the shape of a secret.
pub(crate) fn without_labelled(text: &str) -> String {
    let (lower, mut shown, mut copied) = (text.to_ascii_lowercase(), String::new(), 0);
    let starts = |label: &'static str| lower.match_indices(label).map(move |(at, _)| at + label.len());
    let after_field = |end: usize| {
        let gap = lower[end..].find(|c| !r#"\"'=: "#.contains(c))?;
        lower[end..end + gap].contains(['=', ':']).then_some(end + gap)
    };
    let mut places: Vec<_> = FIELDS.into_iter().flat_map(starts).filter_map(after_field).collect();
    places.extend(LEADS.into_iter().flat_map(starts));
    places.sort_unstable();
    for start in places {
        let is_part = |c: char| c.is_ascii_alphanumeric() || "-._~+/=%".contains(c);
        let length = text[start..].find(|c| !is_part(c)).unwrap_or(text.len() - start);
        if start >= copied && length >= SHORTEST {
            shown.extend([&text[copied..start], HIDDEN]);
            copied = start + length;
        }
    }
    shown + &text[copied..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quoted_request_loses_its_secrets_and_keeps_its_sense() {
        for (said, shown) in [
            ("Authorization: Bearer ya29.a0Af-_x9 was refused", "Authorization: Bearer [secret] was refused"),
            ("PUT /o?upload_id=AHVrFxO9&é=1", "PUT /o?upload_id=[secret]&é=1"),
            (r#"{\"subjectToken\": \"abcdefghij\"}"#, r#"{\"subjectToken\": \"[secret]\"}"#),
            ("refresh_token=1%2F%2F0gabc", "refresh_token=[secret]"),
            ("Bearer token missing; refresh_token unrecognized", "Bearer token missing; refresh_token unrecognized"),
        ] {
            assert_eq!(without_labelled(said), shown);
        }
        assert_eq!(without_known("no 1//0g or 1%2F%2F0g", &["1//0g", ""]), "no [secret] or [secret]");
    }
}
