"""How XLA compiles this package's training loops."""

# A step's arrays are small, and other cores train other models. An elementwise operation that is
# split among threads then loses more time to moving its data than it gains.
LOOP_OPTIONS = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
