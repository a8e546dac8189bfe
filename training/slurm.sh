#!/usr/bin/env bash
# A study as a Slurm job array, from an environment in which mechground is installed:
#
#   sbatch training/slurm.sh training/paper.toml --out runs/paper --source childes=PATH ...
#
# The array must run from 0 with no gaps, and --out must be on a shared disk that has file locks.
# Submit it again to continue. Whichever task ends last leaves the whole report.
#SBATCH --job-name=mechground
#SBATCH --array=0-9
#SBATCH --gpus=1
#SBATCH --cpus-per-task=4
#SBATCH --mem=32G
#SBATCH --time=24:00:00
#SBATCH --requeue
set -euo pipefail

exec mechground study "$@" --shard "$SLURM_ARRAY_TASK_ID/$SLURM_ARRAY_TASK_COUNT"
