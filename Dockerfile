FROM python:3.13-slim AS build
WORKDIR /source
COPY pyproject.toml README.md LICENSE Procfile requirements.txt ./
COPY scripts/constraints.txt scripts/
COPY jobs jobs
COPY health health
COPY teei teei
COPY templates templates
COPY short_names short_names
RUN python -m venv /opt/teei && /opt/teei/bin/pip install --no-cache-dir --requirement requirements.txt

FROM python:3.13-slim
# A new volume mounted at /secrets takes its owner from this folder.
RUN useradd --uid 10001 --create-home teei && install -d -o teei -g teei /secrets
COPY --from=build /opt/teei /opt/teei
ENV PATH=/opt/teei/bin:$PATH PYTHONUNBUFFERED=1 DJANGO_SETTINGS_MODULE=teei.settings LISTEN=0.0.0.0
USER 10001
WORKDIR /home/teei
EXPOSE 8000
# The argument is the name of a process in the Procfile, or any other command.
ENTRYPOINT ["python", "-m", "teei.stack.container"]
CMD ["web"]
