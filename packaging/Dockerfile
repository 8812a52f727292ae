# NOT RUN: no container engine has built this file. Its steps are those of docs/install.md.
# From the repository's root:  docker build -f packaging/Dockerfile -t kvkeep .
# The image has no CUDA back end.
FROM debian:12 AS build
WORKDIR /source
COPY scripts/install-packages scripts/packages.txt scripts/
RUN scripts/install-packages scripts/packages.txt
COPY . .
RUN cmake -B build -G Ninja -DKVKEEP_TESTS=OFF && cmake --build build --target package

FROM debian:12-slim
COPY --from=build /source/build/kvkeep_*.deb /tmp/
RUN apt-get update && apt-get install -y --no-install-recommends /tmp/kvkeep_*.deb \
    && rm -rf /var/lib/apt/lists/* /tmp/kvkeep_*.deb \
    && useradd --uid 10001 --user-group --create-home --home-dir /var/lib/kvkeep kvkeep
USER 10001
WORKDIR /var/lib/kvkeep
VOLUME /var/lib/kvkeep
ENTRYPOINT ["kvkeep"]
CMD ["--help"]
