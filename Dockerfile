# UNTESTED: this image has never been built. docs/install.md says how to run it.

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl tzdata \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 restante \
    && useradd --uid 10001 --gid restante --home-dir /var/lib/restante --shell /usr/sbin/nologin restante \
    && install -d -o restante -g restante -m 0700 /var/lib/restante
COPY --from=build /source/target/release/restante /usr/local/bin/

# No account is built in but `guest`, who cannot sign in from outside the container.
# Name an administrator with RESTANTE_ADMIN_USER, and RESTANTE_ADMIN_PASSWORD or RESTANTE_ADMIN_PASSWORD_FILE.
ENV RESTANTE_DATA=/var/lib/restante \
    RESTANTE_AMQP=0.0.0.0:5672 \
    RESTANTE_HTTP=0.0.0.0:15672
# By number, so that Kubernetes can tell that it is not root.
USER 10001:10001
VOLUME /var/lib/restante
EXPOSE 5672 15672
HEALTHCHECK --start-period=5m \
    CMD ["curl", "--fail", "--silent", "--show-error", "--noproxy", "*", "http://127.0.0.1:15672/api/v1/health"]
ENTRYPOINT ["restante"]
CMD ["serve"]
