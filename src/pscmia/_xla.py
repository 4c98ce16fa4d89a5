"""How XLA compiles this package's training loops."""

# Keep each operation on one thread. A training step's arrays are small and the other cores train
# other models, so splitting an operation costs more in moving data than it gains.
LOOP_OPTIONS = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
