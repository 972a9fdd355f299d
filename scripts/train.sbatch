#!/usr/bin/env bash
# One run on several nodes. Its arguments go to detect-train:
#   sbatch scripts/train.sbatch method=midlevel features=dinov2 data=voc2007 cache_dir=/shared/cache
#SBATCH --job-name=detect
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --gpus-per-node=4
#SBATCH --time=01:00:00
#SBATCH --requeue
#SBATCH --signal=B:USR1@60
#SBATCH --open-mode=append

# Just before time runs out, go back in the queue. The next start continues from the cache.
trap 'scontrol requeue "$SLURM_JOB_ID"' USR1

srun --kill-on-bad-exit detect-train trainer.num_nodes="$SLURM_NNODES" \
    trainer.devices="$SLURM_NTASKS_PER_NODE" run_dir="outputs/slurm-$SLURM_JOB_ID" "$@" &
wait $!
