# One pod, with Spark in local mode. A retried pod has the same job name, so it resumes the run.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: sparkrel
spec:
  schedule: "0 2 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 3
      podFailurePolicy:
        rules:
          # Bad input and a failed quality gate won't pass on a retry.
          - action: FailJob
            onExitCodes: {operator: In, values: [2, 3]}
      template:
        spec:
          restartPolicy: Never
          securityContext: {runAsNonRoot: true, fsGroup: 1000}
          containers:
            - name: sparkrel
              image: sparkrel:latest
              args: [run, --input, /data/triples, --store, /data/kg, --run-id, $(JOB_NAME), --json]
              env:
                - name: JOB_NAME
                  valueFrom:
                    fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/job-name']"}
              resources:
                limits: {cpu: "4", memory: 24Gi}
              volumeMounts:
                - {name: data, mountPath: /data}
          volumes:
            - name: data
              persistentVolumeClaim: {claimName: knowledge-graph}
