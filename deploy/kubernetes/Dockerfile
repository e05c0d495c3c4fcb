# From the root of a checkout: docker build -f deploy/kubernetes/Dockerfile -t varden:local .
FROM debian:12-slim AS build
WORKDIR /varden
COPY deploy/setup.sh deploy/
RUN bash -c 'set -e; source deploy/setup.sh; install_packages "${build_packages[@]}"'
COPY . .
RUN cmake -S . -B build -G Ninja -DVARDEN_TESTS=OFF \
    && cmake --build build \
    && cmake --install build --prefix /opt/varden --strip
RUN find /opt/varden -type f \( -name varden -o -name '*.so.*' \) \
    | xargs deploy/kubernetes/runtime-packages.sh >/packages

FROM debian:12-slim
COPY --from=build /packages /packages
RUN apt-get update \
    && xargs apt-get install -y --no-install-recommends dataset-fashion-mnist </packages \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /opt/varden /usr/local
RUN ldconfig && varden --version
USER 10001:10001
EXPOSE 2222
ENTRYPOINT ["varden"]
CMD ["--help"]
