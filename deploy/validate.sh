#!/usr/bin/env bash
# Checks the files here with their own validators or libraries, and runs the main tests on Spark 3.5 with Delta 3.3.
set -euo pipefail
cd "$(dirname "$0")/.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
micromamba create --quiet --yes --prefix "$work/tools" --channel conda-forge nodejs shellcheck uv
uv=$work/tools/bin/uv

"$work/tools/bin/shellcheck" deploy/*.sh .ci/run
PATH=$work/tools/bin:$PATH npx --yes dockerfile-utils lint deploy/Dockerfile

"$uv" venv --quiet "$work/checks"
"$uv" pip install --quiet --python "$work/checks" \
  kubernetes-validate databricks-sdk apache-airflow-core apache-airflow-providers-apache-spark
"$work/checks/bin/kubernetes-validate" --strict deploy/kubernetes-cronjob.yaml
AIRFLOW_HOME=$work/airflow "$work/checks/bin/python" - <<'PYTHON'
import json, runpy
from databricks.sdk.service.jobs import JobSettings

job = json.load(open("deploy/databricks-job.json"))
assert JobSettings.from_dict(job).as_dict() == job, "the SDK dropped a field that it doesn't know"
dag = runpy.run_path("deploy/airflow_dag.py")["dag"]
dag.validate()
print("Databricks job and Airflow DAG are valid:", dag.task_ids)
PYTHON

"$uv" venv --quiet "$work/spark3"
"$uv" pip install --quiet --compile-bytecode --python "$work/spark3" \
  "pyspark==3.5.*" "delta-spark==3.3.*" deltalake duckdb hypothesis pytest
before=$("$uv" pip freeze --quiet --python "$work/spark3" | grep spark)
"$uv" pip install --quiet --compile-bytecode --python "$work/spark3" .
[ "$before" = "$("$uv" pip freeze --quiet --python "$work/spark3" | grep spark | grep -v sparkrel)" ]
"$work/spark3/bin/python" -m pytest --quiet tests/test_predictions.py tests/test_analysis.py tests/test_sources.py tests/test_store.py
