# Has every key and placeholder of a catalog that the original btrun writes.
kind: queue_catalog
schema_version: 1
profile: default
scheduler: slurm

defaults:
  queue: everyday
  priority_policy: lower_priority_first

queues:
  everyday:
    scheduler_queue_name: "normal"
    description: "For most jobs"
    aliases: []
    enabled: true
    priority: 10
    resources:
      physical_cpu_num: 32
      max_nodes: 12
      max_cores_per_node: 32
      max_memory_mb_per_node: 128000
      max_gpus_per_node: 0
      default_cores: 8
      default_memory_mb: 16000
      high_memory_threshold_mb_per_core: 3000
    header_lines:
      - "#!/bin/bash"
      - "#SBATCH -J {{job_name}}"
      - "#SBATCH -p {{scheduler_queue_name}}"
      - "#SBATCH -N {{nodes}}"
      - "#SBATCH --ntasks-per-node={{cores_per_node}}"
      - "#SBATCH --mem={{memory_mb_per_node}}M"
      - "{{array_directive}}"
      - "export CORES={{cores}}"
      - "export BTRUN_QUEUE={{queue_name}}"
      - "cd {{workdir_quoted}} || exit 97"
