# Made by `target-bigquery --about --format meltano`.
name: target-bigquery
namespace: target_bigquery
variant: bqferry
label: Google BigQuery
description: Loads Singer streams into Google BigQuery
executable: target-bigquery
capabilities: ["about","stream-maps","schema-flattening","batch","activate-version","hard-delete"]
settings_group_validation: [["project","dataset"]]
settings:
- name: credentials_path
  description: "A service account's key file"
- name: credentials_json
  description: "A service account's key. With neither, Google's default credentials"
  sensitive: true
- name: project
  description: "The project that holds the dataset and runs the jobs"
- name: dataset
  description: "The dataset to write to, which must exist"
- name: location
  description: "Where a missing bucket is created; by default where the dataset is"
- name: method
  description: "How rows travel to BigQuery"
  kind: options
  options:
  - {label: batch_job, value: batch_job}
  - {label: storage_write_api, value: storage_write_api}
  - {label: gcs_stage, value: gcs_stage}
  - {label: streaming_insert, value: streaming_insert}
  value: "batch_job"
- name: bucket
  description: "The bucket in which gcs_stage keeps its files"
- name: denormalized
  description: "A typed column for each property, instead of one JSON column"
  kind: boolean
  value: true
- name: generate_view
  description: "Without denormalized, keep a typed view named TABLE_view"
  kind: boolean
  value: false
- name: timestamp_format
  description: "The format by which the view parses timestamps"
- name: schema_resolver_version
  description: "With 2, a property of no clear type is JSON instead of STRING"
  kind: integer
  value: 1
- name: upsert
  description: "The streams to merge on their keys"
  value: true
- name: dedupe_before_upsert
  description: "The streams whose latest time_extracted wins a key"
  value: false
- name: overwrite
  description: "The streams whose rows replace those of their table"
  value: false
- name: overwrite_allow_empty
  description: "Let a stream with no records empty the table that it overwrites"
  kind: boolean
  value: false
- name: process_activate_version_messages
  description: "Retire the rows of older versions on ACTIVATE_VERSION"
  kind: boolean
  value: true
- name: hard_delete
  description: "Remove retired rows, instead of setting their _sdc_deleted_at"
  kind: boolean
  value: false
- name: partition_granularity
  description: "How a new table is cut by _sdc_batched_at"
  kind: options
  options:
  - {label: year, value: year}
  - {label: month, value: month}
  - {label: day, value: day}
  - {label: hour, value: hour}
  value: "month"
- name: partition_expiration_days
  description: "How long a new table keeps its partitions"
  kind: integer
- name: cluster_on_key_properties
  description: "Cluster a new table by its first four keys"
  kind: boolean
  value: false
- name: clustering_fields
  description: "Cluster a new table by the first four of these that it has"
  kind: array
- name: column_name_transforms.snake_case
  description: "Name columns in snake case"
  kind: boolean
  value: true
- name: column_name_transforms.lower
  description: "Name columns in lower case"
  kind: boolean
  value: false
- name: column_name_transforms.add_underscore_when_invalid
  description: "Put _ before a leading digit"
  kind: boolean
  value: false
- name: column_name_transforms.replace_period_with_underscore
  description: "No effect; always done"
  kind: boolean
  value: false
- name: column_name_transforms.quote
  description: "No effect; names are always quoted"
  kind: boolean
  value: false
- name: flattening_enabled
  description: "Give each property of a nested object a column"
  kind: boolean
  value: true
- name: flattening_max_depth
  description: "How many levels of objects are flattened"
  kind: integer
  value: 10
- name: flattening_separator
  description: "What joins the parts of a flattened name"
  value: "__"
- name: flattening_max_key_length
  description: "Flattened names of this length are shortened"
  kind: integer
  value: 255
- name: stream_maps
  description: "Rules that rename, filter and change streams and their properties"
  kind: object
- name: stream_map_config
  description: "What expressions in stream maps see as config"
  kind: object
- name: batch_size
  description: "The most rows gathered before they are sent on; it starts no job"
  kind: integer
  value: 10000
- name: state_interval_seconds
  description: "How often a long run publishes its rows and prints STATE"
  kind: integer
  value: 300
- name: fail_fast
  description: "Stop at the first bad row, instead of setting it aside"
  kind: boolean
  value: true
- name: rejects_path
  description: "The file in which bad rows are set aside"
  value: "target-bigquery-rejects.jsonl"
- name: timeout
  description: "The most seconds that a request may go without progress"
  kind: integer
  value: 600
- name: options.storage_write_batch_mode
  description: "Show rows sent by Storage Write only before a STATE"
  kind: boolean
  value: false
- name: options.max_workers
  description: "The most threads, tables published at once, and connections a table"
  kind: integer
- name: options.process_pool
  description: "No effect; threads use every core"
  kind: boolean
  value: false
