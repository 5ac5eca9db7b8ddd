# Runs `gputide up`. Build it from the repository's root:
#     docker build --file deploy/Dockerfile --tag gputide .
# The base needs glibc, time zones, and Python 3.11.4 or later with venv. It needs no CUDA: torch
# brings its own, and NVIDIA's container toolkit brings the driver.
ARG BASE_IMAGE=python:3.11-slim-bookworm
FROM ${BASE_IMAGE}

ENV PATH=/opt/gputide/bin:$PATH \
    GPUTIDE_STATE_DIR=/var/lib/gputide \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility

# The dependencies are several GB, so they get a layer that a change of the code leaves alone.
COPY pyproject.toml constraints.txt /src/
RUN cd /src \
    && python3 -m venv /opt/gputide \
    && python -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"], sep="\n")' > requirements.txt \
    && pip install --no-cache-dir --constraint constraints.txt --requirement requirements.txt

COPY . /src/
RUN pip install --no-cache-dir --no-deps /src \
    && rm -r /src \
    && useradd --system --uid 970 --create-home gputide \
    && install -d -o gputide -g gputide -m 750 /var/lib/gputide

USER gputide
WORKDIR /home/gputide
VOLUME /var/lib/gputide
EXPOSE 8000 8100
ENTRYPOINT ["gputide"]
CMD ["up"]
