"""Runs sparkrel every night. A retry has the same run id, so it resumes where the last attempt stopped."""

from datetime import datetime, timedelta, timezone

from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator
from airflow.sdk import DAG

FOLDER = "hdfs:///apps/sparkrel"

with DAG(
    "sparkrel", schedule="0 2 * * *", start_date=datetime(2027, 1, 1, tzinfo=timezone.utc), max_active_runs=1
) as dag:
    SparkSubmitOperator(
        task_id="run",
        application=f"{FOLDER}/run.py",
        application_args=[
            "--input",
            "table:graph.triples",
            "--store",
            "schema:kg",
            "--run-id",
            "{{ dag_run.run_after | ts_nodash }}",
        ],
        archives=f"{FOLDER}/environment.tar.gz#environment",
        jars=f"{FOLDER}/delta-spark.jar,{FOLDER}/delta-storage.jar",
        deploy_mode="cluster",
        executor_cores=4,
        executor_memory="8g",
        driver_memory="4g",
        conf={
            "spark.pyspark.python": "./environment/bin/python",
            # The metastore that the cluster's hive-site.xml names.
            "spark.sql.catalogImplementation": "hive",
            # Python holds the arrays, outside the JVM's heap. `sparkrel plan` gives these sizes for a graph.
            "spark.executor.memoryOverhead": "12g",
            "spark.driver.memoryOverhead": "3g",
            "spark.driver.maxResultSize": "4g",
            "spark.yarn.maxAppAttempts": "1",
        },
        retries=2,
        retry_delay=timedelta(minutes=10),
    )
