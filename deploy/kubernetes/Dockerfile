# From the root of a checkout: docker build -f deploy/kubernetes/Dockerfile -t varden .
FROM debian:12-slim AS build
WORKDIR /varden
COPY deploy/setup.sh deploy/
RUN bash -c 'set -e; source deploy/setup.sh; install_packages "${build_packages[@]}"'
COPY . .
RUN cmake -S . -B build -G Ninja -DVARDEN_TESTS=OFF \
    && cmake --build build \
    && cmake --install build --prefix /opt/varden --strip

FROM debian:12-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends \
        libcsv3 libdnnl2 libfarmhash0 libgomp1 libgrpc29 libisal2 libjansson4 libprotobuf-c1 \
        libssl3 libuv1 libxxhash0 zlib1g dataset-fashion-mnist \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /opt/varden /usr/local
RUN ldconfig && varden --version
USER 10001:10001
EXPOSE 2222
ENTRYPOINT ["varden"]
CMD ["--help"]
