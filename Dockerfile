# Any slim image with Python 3.11 or newer, pip and venv will do.
ARG BASE_IMAGE=python:3.13-slim-bookworm

FROM ${BASE_IMAGE} AS dependencies
COPY requirements/runtime.txt /opt/ullage/requirements.txt
# The official images ship the standard library uncompiled, and a read-only root cannot cache it.
RUN python3 -m venv --without-pip /opt/ullage \
    && python3 -m pip --python /opt/ullage/bin/python install \
        --no-cache-dir --no-deps --only-binary :all: --requirement /opt/ullage/requirements.txt \
    && python3 -m compileall -q -x '/(site-packages|tests?)/' \
        "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"

FROM dependencies AS package
RUN python3 -m pip install --no-cache-dir --target /opt/build 'hatchling>=1.27,<2'
COPY . /source
RUN cd /source \
    && PYTHONPATH=/opt/build python3 -m hatchling build --target wheel \
    && python3 -m pip --python /opt/ullage/bin/python install \
        --no-cache-dir --no-deps --no-index --root /staging dist/*.whl

FROM dependencies
# The base image's installers. Nothing at run time needs them.
RUN rm -rf /usr/share/python-wheels /usr/bin/pip* /usr/local/bin/pip* /usr/local/bin/wheel \
    && for lib in /usr/lib/python3* /usr/local/lib/python3*; do \
        rm -rf "$lib"/ensurepip "$lib"/*-packages/pip* "$lib"/*-packages/wheel* \
            "$lib"/*-packages/setuptools* "$lib"/*-packages/pkg_resources \
            "$lib"/*-packages/*distutils*; \
    done
LABEL org.opencontainers.image.title="Ullage" org.opencontainers.image.licenses="Apache-2.0"
# USER names whichever uid the pod runs as, since none has an entry in /etc/passwd.
ENV PATH=/opt/ullage/bin:/usr/local/bin:/usr/bin:/bin PYTHONUNBUFFERED=1 HOME=/tmp USER=ullage
COPY --from=package /staging/opt/ullage /opt/ullage
USER 65532:65532
ENTRYPOINT ["ullage"]
