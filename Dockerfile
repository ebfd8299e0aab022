# The three commands, or the Airbyte source as a custom connector (docs/airbyte.md):
#   docker build -t bqferry .
#   docker build --target airbyte --platform linux/amd64 -t source-bigquery .
FROM rust:1.100-bookworm AS build
WORKDIR /src
COPY Cargo.toml Cargo.lock ./
COPY crates crates
RUN cargo build --release --locked -p bqferry

# Airbyte starts a connector through `sh`, so the image needs one.
FROM debian:bookworm-slim AS base
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates libssl3 \
    && rm -rf /var/lib/apt/lists/*

FROM base AS airbyte
RUN useradd --uid 1000 --user-group --create-home --home-dir /airbyte airbyte
COPY --from=build /src/target/release/source-bigquery /usr/local/bin/
USER airbyte
WORKDIR /airbyte
ENV AIRBYTE_ENTRYPOINT=/usr/local/bin/source-bigquery
ENTRYPOINT ["/usr/local/bin/source-bigquery"]

# A rerun finds a killed run by its record under ~/.local/state, so keep the home on a volume, or give --run-id.
FROM base AS bqferry
RUN useradd --uid 1000 --user-group --create-home bqferry
COPY --from=build /src/target/release/bqferry /src/target/release/source-bigquery /src/target/release/target-bigquery /usr/local/bin/
USER bqferry
WORKDIR /home/bqferry
ENTRYPOINT ["/usr/local/bin/bqferry"]
