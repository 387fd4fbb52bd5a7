# docker build -t snoek .
# docker build -t snoek:cuda --target cuda .

FROM python:3.11-slim AS build
ARG EXTRAS=all
COPY . /src
RUN python3 -m venv --without-pip /opt/snoek \
    && python3 -m pip --python /opt/snoek/bin/python install --no-cache-dir \
        --constraint /src/constraints.txt "/src[$EXTRAS]"
RUN cd /opt/snoek/lib/python3*/site-packages && find numba sympy -name tests -prune -exec rm -r {} +

FROM build AS build-cuda
RUN python3 -m pip --python /opt/snoek/bin/python install --no-cache-dir \
        --constraint /src/constraints.txt "/src[cuda]" \
        cuda-toolkit==13.0.2 cupy-cuda13x==14.2.0 nvidia-cudnn-cu13==9.19.0.56

FROM python:3.11-slim AS base
# All that the server writes, as any user. Compiled kernels are trusted only if they are its own.
RUN install -d -m 1777 /var/cache/snoek
COPY examples/models /models
ENV PATH=/opt/snoek/bin:$PATH \
    HOME=/var/cache/snoek \
    TMPDIR=/var/cache/snoek \
    SNOEK_CACHE_DIR=/var/cache/snoek \
    SNOEK_HOST=0.0.0.0 \
    SNOEK_PROBE_PORT=8002
USER 1000:1000
VOLUME /var/cache/snoek
EXPOSE 8000 8001
# The start period covers the compilation of the kernels. http.client ignores proxy settings.
HEALTHCHECK --interval=10s --start-period=180s CMD ["python", "-I", "-c", "import http.client, os; c = http.client.HTTPConnection('127.0.0.1', int(os.environ['SNOEK_PROBE_PORT'])); c.request('GET', '/v2/health/ready'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["snoek"]
CMD ["serve", "/models"]

# CUDA's libraries come from pip, and the driver from the host.
FROM base AS cuda
COPY --from=build-cuda /opt/snoek /opt/snoek
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility

FROM base AS cpu
COPY --from=build /opt/snoek /opt/snoek
