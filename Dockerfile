FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY Cargo.toml Cargo.lock ./
COPY crates crates
COPY e2e e2e
RUN cargo build --release --locked --bin windlass-webhook --bin windlass-scheduler --bin windlass-controller

FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /src/target/release/windlass-webhook /src/target/release/windlass-scheduler \
     /src/target/release/windlass-controller /usr/local/bin/
USER 65532:65532
