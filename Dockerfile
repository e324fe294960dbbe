# A release replaces this stage with the programs that hack/dist has built.
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY Cargo.toml Cargo.lock LICENSE ./
COPY crates crates
COPY e2e e2e
RUN triple=$(rustc --print host-tuple) && \
    RUSTFLAGS="-C target-feature=+crt-static" cargo build --release --locked --target "$triple" \
      --bin windlass-webhook --bin windlass-scheduler --bin windlass-controller && \
    install -D -t /out LICENSE "target/$triple/release/windlass-webhook" \
      "target/$triple/release/windlass-scheduler" "target/$triple/release/windlass-controller"

FROM gcr.io/distroless/static-debian12:nonroot
COPY --from=build /out/windlass-* /usr/local/bin/
COPY --from=build /out/LICENSE /
USER 65532:65532
