//! The narrowest predefined role that holds each permission, and the command that grants it.

use bqferry_model::{DatasetRef, TableRef};

const ROLES: &[(&str, &[&str])] = &[
    ("roles/bigquery.jobUser", &["bigquery.jobs.create"]),
    ("roles/bigquery.resourceViewer", &["bigquery.jobs.get"]),
    (
        "roles/bigquery.readSessionUser",
        &["bigquery.readsessions.create", "bigquery.readsessions.getData", "bigquery.readsessions.update"],
    ),
    (
        "roles/bigquery.dataViewer",
        &[
            "bigquery.datasets.get",
            "bigquery.tables.list",
            "bigquery.tables.get",
            "bigquery.tables.getData",
            "bigquery.tables.export",
        ],
    ),
    (
        "roles/bigquery.dataEditor",
        &[
            "bigquery.datasets.create",
            "bigquery.tables.create",
            "bigquery.tables.update",
            "bigquery.tables.updateData",
            "bigquery.tables.delete",
        ],
    ),
    ("roles/bigquery.dataOwner", &["bigquery.rowAccessPolicies.list", "bigquery.tables.setCategory"]),
    ("roles/storage.objectViewer", &["storage.objects.get", "storage.objects.list"]),
    ("roles/storage.objectUser", &["storage.objects.create", "storage.objects.delete"]),
    ("roles/storage.bucketViewer", &["storage.buckets.get", "storage.buckets.list"]),
    ("roles/storage.admin", &["storage.buckets.create", "storage.buckets.delete"]),
    ("roles/iam.serviceAccountTokenCreator", &["iam.serviceAccounts.getAccessToken"]),
    ("roles/serviceusage.serviceUsageConsumer", &["serviceusage.services.use"]),
];

pub fn role_for(permission: &str) -> Option<&'static str> {
    ROLES.iter().find(|(_, permissions)| permissions.contains(&permission)).map(|(role, _)| *role)
}

/// What a role is granted on.
#[derive(Clone, Copy, Debug)]
pub enum GrantOn<'a> {
    Project(&'a str),
    Dataset(&'a DatasetRef),
    Table(&'a TableRef),
    Bucket(&'a str),
}

/// The shell command that grants `role`. An unknown account is left as a placeholder.
pub fn grant_command(role: &str, account: Option<&str>, on: GrantOn<'_>) -> String {
    let member = match account {
        Some(email) if email.ends_with(".gserviceaccount.com") => format!("serviceAccount:{email}"),
        email => format!("user:{}", email.unwrap_or("YOUR_EMAIL")),
    };
    let binding = format!("--member={} --role={role}", shell_word(&member));
    match on {
        GrantOn::Project(project) => {
            format!("gcloud projects add-iam-policy-binding {} {binding}", shell_word(project))
        }
        // `bq add-iam-policy-binding` does not take datasets.
        GrantOn::Dataset(dataset) => {
            let grant = format!("GRANT `{role}` ON SCHEMA `{}`.`{}` TO {member:?}", dataset.project, dataset.dataset);
            format!("bq query --nouse_legacy_sql {}", shell_word(&grant))
        }
        GrantOn::Table(TableRef { project, dataset, table }) => {
            format!("bq add-iam-policy-binding {binding} {}", shell_word(&format!("{project}:{dataset}.{table}")))
        }
        GrantOn::Bucket(bucket) => {
            format!("gcloud storage buckets add-iam-policy-binding {} {binding}", shell_word(&format!("gs://{bucket}")))
        }
    }
}

fn shell_word(text: &str) -> String {
    let plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:/@".contains(c));
    if plain { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}
