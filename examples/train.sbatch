#!/bin/bash
# sbatch examples/train.sbatch /shared/clicks
# A job that is pre-empted is queued again, and carries on from its last checkpoint.
#SBATCH --job-name=clicks
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --requeue
#SBATCH --open-mode=append

# srun starts one rank per task. Without it, this script is one process that reads all the data.
srun --kill-on-bad-exit --cpus-per-task="$SLURM_CPUS_PER_TASK" python examples/train_ddp.py "$1"
