# For a registry of your own. `kubeha-lb image` makes the same image with no container tools.
FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
# .cargo/config.toml makes the binary static.
RUN cargo build --release --locked && cp target/*-linux-*/release/kubeha-lb /kubeha-lb

FROM scratch
COPY --from=build /kubeha-lb /kubeha-lb
ENV PATH=/
ENTRYPOINT ["/kubeha-lb"]
CMD ["run"]
