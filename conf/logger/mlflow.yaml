_target_: lightning.pytorch.loggers.MLFlowLogger
experiment_name: ogive
run_name: ${out}
tracking_uri: null # MLFLOW_TRACKING_URI, or else mlflow.db in the working folder
